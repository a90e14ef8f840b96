"""Small tables and sentences about an explanation. None asks the model again."""

import numpy as np
import pandas as pd

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.ensembleshap.certificate import CANNOT_FLIP, WILL_SHOW
from cutaway.engine.methods.ensembleshap.lab.settings import EXPLAINERS
from cutaway.engine.methods.ensembleshap.subjects import masked_texts

_COPIES_SHOWN = 4


def promise(result: Result, noun: str = "word") -> str:
    """The certificate's strongest statements."""
    table, safe = result.tables["certificate"], int(result.metrics["certified_changes"])
    sentences = [f"No replacement of up to {counted(safe, noun)} can flip this verdict."] * bool(safe)
    shown = table[table["state"] == WILL_SHOW].sort_values(["changed", "top"])
    if len(shown):
        first = shown.iloc[0]
        sentences.append(
            f"If replacing {counted(int(first['changed']), noun)} flips it, at least {first['certified']:.0f} will be "
            f"in the top {first['top']} of the new explanation."
        )
    if not sentences:
        return "Nothing is certified: the vote is too close, or too few were cast."
    sure = "exactly" if result.details["exact"] else f"with {result.settings['confidence'] * 100:g}% confidence"
    return f"{' '.join(sentences)} This holds {sure}, for the ensemble of all subsets."


def masked_copies(result: Result, position: int) -> pd.DataFrame:
    """A few of the copies that were voted on, with the word and without it."""
    masks = np.unpackbits(result.arrays["masks"], axis=1, count=int(result.metrics["features"])).astype(bool)
    rows = np.concatenate([np.flatnonzero(masks[:, position] == kept)[:_COPIES_SHOWN] for kept in (True, False)])
    return pd.DataFrame(
        {
            "word": np.where(masks[rows, position], "kept", "hidden"),
            "vote": result.tables["votes"]["label"].to_numpy()[result.arrays["votes"][rows]],
            "copy": masked_texts(result.settings["text"], masks[rows], "▒"),
        }
    )


def changed_positions(clean: Result, edited: Result) -> tuple[int, ...] | None:
    """None if words were added or removed, which the certificate does not cover."""
    before, after = (result.tables["attributions"]["word"] for result in (clean, edited))
    return tuple(np.flatnonzero(before != after).tolist()) if len(before) == len(after) else None


def tampering_finding(clean: Result, edited: Result) -> str:
    if any(clean.settings[name] != edited.settings[name] for name in ("model", "drop_rate", "mask_token")):
        return "The two texts were explained by different ensembles. Explain the edit again."
    changed = changed_positions(clean, edited)
    if changed is None:
        return "The texts differ in length. The certificate covers replaced words, not added or removed ones."
    if not changed:
        return "The texts are the same. Replace a word or two on the right."
    replaced = counted(len(changed), "word")
    if clean.details["verdict"] == edited.details["verdict"]:
        return f"Replacing {replaced} **left the verdict as it was**."
    scores = edited.tables["attributions"]["score"]
    ranks = sorted(scores.rank(ascending=False, method="max", na_option="bottom")[list(changed)].astype(int))
    rows = clean.tables["certificate"].query(f"changed == {len(changed)}")
    shown = rows[rows["state"] == WILL_SHOW]
    if len(shown):
        promised = f"at least {shown['certified'].iloc[0]:.0f} in the top {shown['top'].iloc[0]}"
    else:
        promised = "no flip in the ensemble of all subsets" if (rows["state"] == CANNOT_FLIP).any() else "nothing"
    return (
        f"Replacing {replaced} **flipped the verdict**. Rank in the new explanation: **{', '.join(map(str, ranks))}** "
        f"of {len(scores)}. The first text's certificate promised {promised}."
    )


def faithfulness_finding(result: Result) -> str:
    metrics = result.metrics
    others = ", ".join(f"{EXPLAINERS[n]} {metrics[f'faithfulness_{n}']:.0%}" for n in ("lime", "shapley", "random"))
    tampered = f" that the {result.settings['scenario']} flipped" * (result.settings["scenario"] != "clean")
    return (
        f"Removing EnsembleSHAP's top {result.settings['removed_share']:.0%} of words flips "
        f"**{metrics['faithfulness_ensembleshap']:.0%}** of {counted(int(metrics['explained']), 'verdict')}{tampered} "
        f"({others})."
    )


def comparison(result: Result) -> pd.DataFrame:
    table = result.tables["comparison"]
    shown = {"Explainer": table["explainer"].map(EXPLAINERS), "Flipped": table["faithfulness"].map("{:.0%}".format)}
    if "found" in table:
        shown["Changes in top 3"] = table["found"].map("{:.0%}".format)
    return pd.DataFrame(shown | {"Calls a text": table["calls"].round().astype(int)})
