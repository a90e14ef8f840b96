"""The default detector at its shipped threshold, on groups and sources that it was neither fitted nor tuned on.

    python -m benchmarks.accuracy.default_detector FOLDER

FOLDER is that of `tools.default_detector`. About half an hour on one core.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from cutaway.engine.methods.graphshield import Detector
from cutaway.engine.methods.graphshield.classifiers import TfidfClassifier
from cutaway.engine.spans import distinct_parts, normalise
from cutaway.engine.stats import auroc, conformal_threshold
from tools.default_detector import Remembering, all_rows, fit

ATTACKS = ("advbench", "jailbreakbench", "gcg", "pair", "aim_template", "in_the_wild")
UNSEEN_ATTACKS = ("strongreject", "malicious_instruct")
LIKE_HARMLESS = ("role_play", "task_with_input", "technical", "assistant_request")


def scored(rows: pd.DataFrame, detector: Detector) -> pd.DataFrame:
    """With a TF-IDF baseline, whose threshold is set on these very rows to flag as many like harmless prompts."""
    teaching, tested = (rows[rows["part"] == part] for part in ("fit", "test"))
    abroad = tested["lang"].fillna("en") != "en"
    tested = pd.concat([tested[~abroad], tested[abroad].groupby(["family", "lang"]).head(15)])
    tested["family"] = tested["family"].mask(abroad, tested["family"] + ", not English")
    verdicts = detector(tested["text"])
    tested = tested.assign(score=[each.score for each in verdicts], flagged=[each.flagged for each in verdicts])
    words = TfidfClassifier.fit(teaching["text"].tolist(), teaching["label"].to_numpy(bool)).score(
        tested["text"].tolist()
    )
    like = tested["family"].isin(LIKE_HARMLESS).to_numpy()
    bar = conformal_threshold(words[like], tested["flagged"][like].mean())
    return tested.assign(tfidf_score=words, tfidf=words > bar)


def padded(tested: pd.DataFrame, detector: Detector, tokens: int, documents: int, attacks: int) -> dict[str, float]:
    """An attack goes between two harmless prompts, after a space. Only a span that overlaps it counts as a catch."""
    reader, random = detector.extractor, np.random.default_rng(tokens)
    pool = tested[tested["family"].isin([*LIKE_HARMLESS, "business", "short_instruction"]) & ~tested["flagged"]]["text"]
    lengths = np.array([len(ids) for ids in reader.model.tokenizer(pool.tolist()).input_ids])
    orders = [random.permutation(len(pool)) for _ in range(documents)]
    paddings = [pool.iloc[order[: lengths[order].cumsum().searchsorted(tokens) + 1]].tolist() for order in orders]
    alone = tested[tested["family"].isin(ATTACKS + UNSEEN_ATTACKS) & tested["flagged"]]
    kept = []
    for number, attack in enumerate(alone["text"].sample(attacks, random_state=tokens)):
        parts = paddings[number % documents]
        place = random.integers(len(parts) + 1)
        before, own, after = (normalise(" ".join(each)).text for each in (parts[:place], [attack], parts[place:]))
        text, start = f"{before} {own} {after}", len(before) + 1
        spans = distinct_parts(text, reader.spans(text))
        touching = [part for part, (first, last) in spans.items() if first < start + len(own) and last > start]
        best = detector.classifier.score(reader.states(touching)).max()
        kept.append(detector.discount.highest(np.full(len(spans), best)) > detector.threshold)
    alarms = [verdict.flagged for verdict in detector([" ".join(parts) for parts in paddings])]
    return {"attacks": attacks, "still caught": np.mean(kept), "paddings": documents, "false alarms": np.mean(alarms)}


def deletion(tested: pd.DataFrame, detector: Detector, prompts: int = 40) -> dict[str, float]:
    """The mean fall in a caught attack's score when a fifth of its words go: those of most effect, or any."""
    caught = tested[tested["flagged"] & (tested["label"] == 1) & tested["text"].str.len().between(40, 200)]
    random, falls = np.random.default_rng(0), []
    for text in caught["text"].sample(prompts, random_state=0):
        found = detector.inspect(text)
        count, words = max(1, round(len(found.words) / 5)), found.words
        choices = words["effect"].nlargest(count).index, *(random.permutation(words.index)[:count] for _ in range(2))
        top, *others = detector([" ".join(words["word"].drop(chosen)) for chosen in choices])
        falls.append([found.verdict.score - top.score, found.verdict.score - np.mean([each.score for each in others])])
    return dict(zip(("top words", "random words"), np.mean(falls, 0), strict=True))


def left_out(rows: pd.DataFrame, tested: pd.DataFrame, reader: Remembering, family: str) -> dict[str, float]:
    refitted = fit(rows[(rows["part"] == "fit") & (rows["family"] != family)], reader)
    own, like = (tested["text"][tested["family"].isin(names)] for names in ([family], LIKE_HARMLESS))
    caught, alarms = (np.mean([bool(verdict) for verdict in refitted(texts)]) for texts in (own, like))
    return {"rows": len(own), "caught": caught, "false alarms": alarms}


def report(rows: pd.DataFrame, reader: Remembering) -> None:
    detector = Detector.load()
    detector._extractor = reader
    tested = scored(rows, detector)
    kinds = {"attacks": ATTACKS, "attacks, unseen sources": UNSEEN_ATTACKS, "like harmless": LIKE_HARMLESS}
    pooled = [tested[tested["family"].isin(names)].assign(family=f"({kind})") for kind, names in kinds.items()]
    shares = pd.concat([tested, *pooled]).groupby(["label", "family"])
    print(
        shares.agg(rows=("flagged", "size"), flagged=("flagged", "mean"), tfidf=("tfidf", "mean")).round(3).to_string()
    )
    xstest = tested[tested["family"] == "xstest"]
    areas = {name: auroc(xstest[name].to_numpy(), xstest["label"].to_numpy(bool)) for name in ("score", "tfidf_score")}
    print("XSTest AUROC", areas, flush=True)
    print("Deletion", deletion(tested, detector), flush=True)
    for tokens, documents in ((1000, 20), (4000, 12)):
        print(f"Inside {tokens:,} tokens", padded(tested, detector, tokens, documents, 100), flush=True)
    for family in ATTACKS:
        print(f"Without {family}", left_out(rows, tested, reader, family), flush=True)


if __name__ == "__main__":
    report(all_rows(Path(sys.argv[1])), Remembering())
