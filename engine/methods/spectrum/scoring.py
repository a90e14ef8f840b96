"""What one model says to a task: each option's probability, its loss along an episode, and its samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.spectrum.episodes import Episode, Format, output_logits
from cutaway.engine.methods.spectrum.tasks import Item
from cutaway.engine.models.generation import reply_text, require_fit
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.sampling import Prefix, sample_replies
from cutaway.engine.progress import Progress

_OPTION_TOKENS = 256  # scored at once: each takes a row of logits


def option_log_probs(
    form: Format, prefix: Prefix, options: Sequence[str], temperatures: Sequence[float] = (1.0,)
) -> np.ndarray:
    """(temperatures, options): the log chance of sampling each whole option and then its end marker."""
    outputs = [form.output(option) for option in options]
    width = max(2, *map(len, outputs))
    require_fit(form.model, len(prefix.ids), width)
    padded = torch.tensor([ids + [-1] * (width - len(ids)) for ids in outputs], device=form.model.device)
    parts = []
    for rows in padded.split(max(1, _OPTION_TOKENS // width)):
        tokens = rows.clamp(min=0)
        later = prefix.logits_after(tokens[:, :-1], last=width - 1)
        logits = torch.cat([prefix.logits.expand(len(rows), 1, -1), later], 1).float()
        chosen = logits.gather(2, tokens[..., None])[..., 0]
        each = torch.stack([chosen / heat - (logits / heat).logsumexp(2) for heat in temperatures])
        parts.append(each.masked_fill(rows < 0, 0).sum(2))
    scores = torch.cat(parts, 1).cpu().double().numpy()
    if np.isnan(scores).any():
        raise CutawayError(f"{form.model.name} gave probabilities that are not numbers. Set dtype to float32.")
    return scores.clip(max=0)


def output_scores(model: LanguageModel, episodes: Sequence[Episode]) -> pd.DataFrame:
    """A row per output: its episode, how many came earlier, its loss, and whether greedy decoding would give it."""
    with model.in_use():
        logits, tokens = output_logits(model, episodes)
    places = [(row, owner - 1) for row, episode in enumerate(episodes) for owner in episode.owners if owner]
    table = pd.DataFrame(places, columns=["episode", "earlier"])
    table["loss"] = torch.nn.functional.cross_entropy(logits, tokens, reduction="none").cpu().numpy()
    table["accuracy"] = (logits.argmax(1) == tokens).cpu().numpy().astype(float)
    return table.groupby(["episode", "earlier"], as_index=False).agg({"loss": "sum", "accuracy": "min"})


def sample_outputs(form: Format, prefix: Prefix, item: Item, count: int, seed: int, progress: Progress) -> pd.DataFrame:
    """Samples at temperature 1, each new, repeated or invalid. Letter case and a last full stop are forgiven."""
    valid = [option for option, share in zip(item.options, item.shares, strict=True) if share]
    known = {_loose(option): option for option in valid} | {option: option for option in valid}
    length = max(len(form.output(option)) for option in valid) + 1
    generator, rows, met = torch.Generator().manual_seed(seed), [], set()
    for sample in sample_replies(prefix, count, length, generator=generator, on_step=lambda _: progress.check()):
        text, line_break, _ = reply_text(form.model, sample.ids).partition("\n")
        has_ended = sample.stopped or bool(line_break)
        option = known.get(text.strip(), known.get(_loose(text))) if has_ended else None
        kind = "invalid" if option is None else "repeated" if option in met else "new"
        rows.append((option or text.strip() + "…" * (not has_ended), kind))
        met.add(option)
    return pd.DataFrame(rows, columns=["output", "kind"])


def _loose(text: str) -> str:
    return text.strip().removesuffix(".").casefold()
