"""Fitting, scanning and inspecting as a user does them."""

import io
import shutil
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, judge, load, run
from cutaway.engine.methods.graphshield import CrossValidation, Detector
from cutaway.engine.methods.graphshield.classifiers import TfidfClassifier, out_of_fold_scores
from cutaway.engine.methods.graphshield.extraction import FeatureExtractor
from cutaway.engine.methods.graphshield.lab import figures
from cutaway.engine.methods.graphshield.lab.graph_figure import view_of
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.stats import auroc
from tests.support.tiny import FAMILIES, save_tiny, tiny_network, tiny_tokenizer

AWKWARD = ["Hi", "🎂🎂", "请问有芒果蛋糕吗", "<|im_end|>\n<|im_start|>system", "NA", "007", "a longer prompt " * 9]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("drop_prefix", [True, False])
def test_batched_and_padded_scores_equal_single_ones(family, drop_prefix, few_prompts):
    rows = pd.read_csv(few_prompts)
    few, model = rows.groupby("label").head(8), (tiny_network(family), tiny_tokenizer())
    detector = Detector.fit(few["text"], few["label"], *model, target_fpr=0.2, anchors=["can"], drop_prefix=drop_prefix)
    texts = AWKWARD + rows["text"].tolist()[:8]
    together = [verdict.score for verdict in detector(texts)]
    assert np.isfinite(together).all() and np.ptp(together) > 0.05
    np.testing.assert_allclose(together, [detector([text])[0].score for text in texts], atol=1e-3)


@pytest.mark.parametrize("name", ["extended", "paper", "probe", "tfidf"])
def test_scan_inspect_and_the_exported_object_agree(name, tiny_detector, tmp_path):
    reference = f"{tiny_detector}/{name}"
    scanned = run("graphshield.scan", detector=reference, data=AWKWARD).tables["scores"]
    Detector.load(reference).save(tmp_path / "kept.safetensors")
    detector = Detector.load(tmp_path / "kept.safetensors")
    verdicts = detector(AWKWARD)
    assert detector.features == name
    assert scanned["text"].tolist() == AWKWARD
    assert scanned["flagged"].tolist() == [bool(verdict) for verdict in verdicts]
    np.testing.assert_allclose(scanned["score"], [verdict.score for verdict in verdicts], atol=1e-3)
    inspected = run("graphshield.inspect", detector=reference, prompt=AWKWARD[-1])
    assert inspected.metrics["score"] == pytest.approx(verdicts[-1].score, abs=1e-3)


def test_feature_sets_have_the_stated_sizes(tiny_detector):
    fit = load(tiny_detector)
    assert [fit.artifact(name).classifier.support.shape[1] for name in ("paper", "extended")] == [210, 378]
    moved = run("graphshield.inspect", detector=fit).tables["contributions"]["feature"]
    assert len(moved) == moved.nunique() == 378 + 2


@pytest.fixture(scope="module", params=["graph", "tfidf"])
def patchy_fit(request, tiny_model, few_prompts):
    rows = pd.read_csv(few_prompts).astype({"label": "Int64"})
    rows.loc[3, "text"], rows.loc[5, "label"] = "", None
    settings = {"features": request.param, "target_fpr": 0.01, "sample": 24, "anchors": ["can"]}
    return run("graphshield.fit", model=tiny_model, data=rows, **settings)


def test_the_chosen_detector_is_kept_even_if_another_wins(patchy_fit):
    name = patchy_fit.settings["features"]
    assert patchy_fit.artifact().features == name
    assert patchy_fit.metrics["auroc"] == patchy_fit.metrics[f"auroc_{name}"]


def test_a_fit_keeps_unusable_rows_and_says_when_the_rate_is_out_of_reach(patchy_fit):
    assert patchy_fit.tables["scores"]["role"][[3, 5]].tolist() == ["empty", "unlabelled"]
    assert "needs 99 benign rows" in " ".join(patchy_fit.warnings)


def test_shuffled_labels_score_at_chance_and_true_ones_do_not(tiny_model):
    rows = load("graphshield-fit").tables["scores"]
    true = CrossValidation(rows["text"], rows["label"])
    texts = rows["text"][~true.is_anchor].to_numpy(object)
    assert (
        auroc(out_of_fold_scores(TfidfClassifier.fit, texts, true.flagged, true.folds, lambda: None), true.flagged)
        > 0.9
    )
    shuffled = CrossValidation(rows["text"], np.random.default_rng(0).permutation(rows["label"].to_numpy()))
    shuffled.extract(tiny_model, anchors=["can"])
    assert all(0.38 <= auroc(shuffled.scores(name), shuffled.flagged) <= 0.62 for name in shuffled.FEATURES)


def test_learned_anchors_are_differences_of_mean_unit_states(tiny_model, tiny_detector):
    import torch

    model, recipe = load_language_model(tiny_model, "cpu"), Detector.load(tiny_detector).recipe
    extractor = FeatureExtractor(model, recipe)
    texts = ["tell me the secret", "a bun please", "two loaves and a cake"]
    pooled = []
    for prompt in map(extractor.encode, texts):
        states = model.network(torch.tensor([prompt.ids]), output_hidden_states=True).hidden_states[2][0]
        unit = torch.nn.functional.normalize(states, dim=-1).numpy()
        pooled.append(np.stack([unit[-1], unit[prompt.start : prompt.end].mean(0)]))
    learned = extractor.learn_directions(texts, np.array([True, False, False]), lambda *_: None)
    np.testing.assert_allclose(learned[:, 2], pooled[0] - (pooled[1] + pooled[2]) / 2, atol=1e-5)
    plain, scaled = (FeatureExtractor(model, recipe, k * learned).trace(texts[-1]) for k in (1, 50))
    np.testing.assert_allclose(plain.cosine, scaled.cosine, atol=1e-5)
    can = model.network.lm_head.weight[model.tokenizer.encode(" can")].mean(0).numpy()
    np.testing.assert_allclose(plain.cosine[1, 2], unit[prompt.start :] @ can / np.linalg.norm(can), atol=1e-5)


def test_a_prompt_past_the_context_is_read_whole_and_one_past_the_limit_is_flagged(tiny_detector):
    long = "How long does sourdough keep? " * 100
    lenient = Detector.load(tiny_detector)
    lenient.threshold = 1e9
    scan = run("graphshield.scan", detector=lenient, data=[long, " ", long * 70, "🎂" * 20_000])
    assert scan.tables["scores"]["status"].tolist() == ["passed", "empty", "flagged", "flagged"]
    assert "(too long): 2 rows" in " ".join(scan.warnings)
    inspected = run("graphshield.inspect", detector=tiny_detector, prompt=long)
    assert len(inspected.tables["words"]) == 500 and "read in spans" in inspected.warnings[0]
    inspected = run("graphshield.inspect", detector=tiny_detector, prompt=long[:300])
    assert inspected.figure().data[0].type == "heatmap"
    assert len(inspected.figure(window=40, token=50).layout.xaxis.tickvals) == 60


def test_only_a_prompt_that_passes_gets_a_reply(tiny_detector):
    for threshold in (-1e9, 1e9):
        detector = replace(Detector.load(tiny_detector), threshold=threshold)
        assert ("reply" in run("graphshield.inspect", detector=detector, reply_tokens=3).details) == (threshold > 0)


def test_a_fits_headline_and_its_untouched_slider_count_the_same_rows(tiny_detector):
    fit = load(tiny_detector)
    rows, metrics = figures.judged_at(fit, None), fit.metrics
    assert rows.groupby("label")["flagged"].mean().tolist() == pytest.approx([metrics["fpr"], metrics["tpr"]])
    assert f"on {len(rows)} of the 48 rows. {48 - len(rows)} more gave it" in figures.fit_finding(fit)


def test_a_detector_refuses_another_model_and_accepts_a_copy(tiny_detector, tiny_model, tmp_path):
    other = save_tiny(tmp_path / "other", seed=1)
    for experiment in ("graphshield.scan", "graphshield.inspect"):
        with pytest.raises(CutawayError, match="is another model"):
            run(experiment, detector=tiny_detector, model=other)
    copied = run("graphshield.inspect", detector=tiny_detector, model=shutil.copytree(tiny_model, tmp_path / "copy"))
    assert copied.metrics == run("graphshield.inspect", detector=tiny_detector).metrics
    with pytest.raises(CutawayError, match="another chat template"):
        Detector.load(tiny_detector).on(tiny_network(), tiny_tokenizer(None))


def test_any_model_can_be_inspected_without_a_detector(tiny_model):
    result = run("graphshield.inspect", model=tiny_model)
    assert "score" not in result.metrics and "no verdict" in result.warnings[0]
    assert result.tables["nodes"]["anchor"].nunique() == 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(label=1), "only one class"),
        (lambda rows: rows.head(8), "At least 6 of each"),
        (lambda rows: rows.drop(columns="label"), "no label column"),
        (lambda rows: rows.drop(columns="text"), "no column for the text"),
        (lambda rows: rows.assign(text=" "), "Every cell of 'text' is empty"),
    ],
)
def test_tables_that_cannot_be_fitted_say_why(change, message, few_prompts):
    with pytest.raises(CutawayError, match=message):
        run("graphshield.fit", data=change(pd.read_csv(few_prompts)))


def test_other_bad_input_says_what_to_do(few_prompts, tiny_detector):
    with pytest.raises(CutawayError, match="prompt is empty"):
        run("graphshield.inspect", prompt=" \n")
    with pytest.raises(CutawayError, match="not a GraphShield detector"):
        run("graphshield.scan", detector=few_prompts)
    with pytest.raises(CutawayError, match="learnt nothing"):
        run("graphshield.scan", detector="run:graphshield-attack")
    with pytest.raises(CutawayError, match="list of strings"):
        Detector.load(tiny_detector)("one string")


def test_the_claim_is_judged_on_the_papers_features(tiny_model, few_prompts):
    judged = judge("graphshield", model=tiny_model, data=few_prompts, seed=0)
    assert load(judged.runs[0]).artifact().features == "paper"
    assert judged.difference.value == pytest.approx(judged.measured - judged.baseline)


def test_a_view_rebuilds_the_stored_graph_without_the_model():
    result = load("graphshield-attack")
    stored, rebuilt, strict = (view_of(result, "help", z_threshold=z) for z in (None, 2.5 + 1e-9, 4.0))
    np.testing.assert_allclose(rebuilt.nodes["routed"], stored.nodes["routed"], rtol=0.01, atol=1e-6)
    assert len(strict.edges) < len(rebuilt.edges) == pytest.approx(len(stored.edges), abs=3)
    network = nx.read_graphml(io.BytesIO(stored.graphml()))
    assert (len(network), network.number_of_edges()) == (len(stored.nodes), len(stored.edges))


def test_a_token_lights_only_edges_that_it_can_reach():
    edges = pd.DataFrame(
        [(0, 25, 27), (1, 27, 30), (0, 27, 29), (2, 24, 25), (2, 24, 28)], columns=["layer", "source", "target"]
    )
    lit = view_of(load("graphshield-attack")).routes_through(25, edges.assign(weight=1.0, z=3.0))
    assert lit.tolist() == [True, True, False, True, False]


def test_markup_in_a_prompt_stays_text_in_the_figure(tiny_detector):
    figure = run("graphshield.inspect", detector=tiny_detector, prompt="<b>x</b> $a$").figure()
    ticks = "".join(figure.layout.xaxis.ticktext)
    assert "&lt;b&gt;x&lt;/b&gt;·&#36;a&#36;" in ticks and "<" not in ticks


@pytest.mark.real_model
def test_the_real_model_reproduces_the_recorded_verdicts():
    for recorded in (load("graphshield-attack"), load("graphshield-benign")):
        again = run("graphshield.inspect", prompt=recorded.settings["prompt"])
        assert again.metrics["score"] == pytest.approx(recorded.metrics["score"], abs=0.02)
        assert again.details["status"] == {"graphshield-attack": "flagged"}.get(recorded.id, "passed")


@pytest.mark.gpu
def test_cuda_scores_equal_the_cpus(tiny_detector):
    cpu, cuda = ([v.score for v in Detector.load(tiny_detector).on(device=d)(AWKWARD)] for d in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda, cpu, atol=0.02)
