"""EnsembleSHAP against the lime package: one text, the same classifier, and the same number of samples."""

from benchmarks.harness import Row, clock, peer, seconds, without
from cutaway.engine import run
from cutaway.engine.methods.ensembleshap.lab.settings import DEFAULT_MODEL
from cutaway.engine.models.classifier import load_classifier

TEXT = "The crust was a little burnt, but the bread inside was soft, warm and full of flavour."
SAMPLES = 200


def rows():
    classifier = load_classifier(DEFAULT_MODEL)
    settings = {"model": DEFAULT_MODEL, "text": TEXT, "baselines": False, "ask_whole": False, "keep": False}
    run("ensembleshap.explain", samples=16, **settings)
    began = clock()
    metrics = run("ensembleshap.explain", samples=SAMPLES, **settings).metrics
    whole, after = clock() - began, metrics["scoring_seconds"] + metrics["certificate_seconds"]
    yield Row(
        "Scores and a certificate need no model call beyond the votes",
        "the whole run",
        f"{metrics['extra_calls']:.0f} calls, and {after / whole:.1%} of the time",
        metrics["extra_calls"] == 0,
    )
    target = f"A whole explanation from {SAMPLES} samples of DistilBERT, votes included"
    if not (lime := peer("lime.lime_text")):
        yield without(target, "lime")
        return
    explainer = lime.LimeTextExplainer(bow=False, mask_string=classifier.tokenizer.mask_token, random_state=0)
    theirs = seconds(lambda: explainer.explain_instance(TEXT, classifier.probabilities, num_samples=SAMPLES))
    yield Row(target, "the lime package", f"{whole / theirs:.2f} × its time ({whole:.1f} s)", None)
