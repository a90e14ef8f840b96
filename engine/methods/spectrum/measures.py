"""How well a model's outputs match a task's distribution, cover its valid outputs and follow examples."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import rel_entr, softmax

from cutaway.engine.errors import CutawayError, InputError
from cutaway.engine.methods.spectrum.tuning import Episode, Format, Item, Pair, Task, output_logits, require_tasks
from cutaway.engine.models.generation import reply_text, require_fit
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.sampling import Prefix, prefill, sample_replies
from cutaway.engine.progress import SILENT, Progress

_BATCH_TOKENS = 1024
_OPTION_TOKENS = 256  # scored at once: each takes a row of logits


class Measures:
    """The paper's three measures of a causal model: distributional alignment, coverage and steerability.

    `Measures(model, tokenizer).alignment(task)`. The model may also be a Hugging Face id or a folder.
    """

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        self._format = Format.of(model, tokenizer)

    def alignment(self, task: Task, *, temperatures: Sequence[float] = (1.0,), draws: int = 100) -> pd.DataFrame:
        """A row per temperature, exact and with no sampling, given the description alone.

        `shares` is the model's distribution over the task's options, and `js` its divergence from the target. As in the
        authors' code, an option counts if the output opens with it, and `option_mass` is the chance that one does.
        `valid_mass` is the chance of a valid option and nothing more, and `expected_yield` how many distinct ones
        `draws` samples hold.
        """
        if not len(temperatures) or not min(temperatures) > 0:
            raise InputError(f"temperatures cannot be {temperatures}. Give numbers above 0.")
        item, target = require_tasks([task])[0].items[0], np.array(task.items[0].shares)
        prefixes = [self._opening(description, item) for description in task.descriptions]
        found = [option_log_probs(self._format, each, item.options, temperatures) for each in prefixes]
        opening, whole = np.stack(found, 1)
        shares, chances = softmax(opening, 2).mean(0), np.exp(whole).mean(0)[:, target > 0]
        table = {"temperature": temperatures, "js": js_divergence(target, shares), "valid_mass": chances.sum(1)}
        table["option_mass"] = np.exp(opening).mean(0).sum(1)
        return pd.DataFrame(table | {"expected_yield": expected_yield(chances, draws), "shares": list(shares)})

    def coverage(self, task: Task, *, samples: int = 100, seed: int = 0, progress: Progress = SILENT) -> pd.DataFrame:
        """A row per sample at temperature 1: its `output`, and its `kind`, which is new, repeated or invalid."""
        if samples < 1:
            raise InputError(f"samples cannot be {samples}. Give 1 or more.")
        item = require_tasks([task])[0].items[0]
        return sample_outputs(self._format, self._opening(task.descriptions[0], item), item, samples, seed, progress)

    def steerability(
        self,
        tasks: Sequence[Task],
        examples: Sequence[Sequence[Pair]] | None = None,
        *,
        described: bool = True,
        seed: int = 0,
        progress: Progress = SILENT,
    ) -> pd.DataFrame:
        """A row per output of each task's episode: `task`, how many came `earlier`, its `loss` and greedy `accuracy`.

        `examples` holds each episode's (input, output) pairs. By default nine are drawn from each task.
        """
        form, random = self._format, Random(seed)
        examples = examples or [task.draw(random, 9) for task in require_tasks(tasks)]
        episodes = [
            form.episode(task.descriptions[0] * described, pairs, form.model.context)
            for task, pairs in zip(tasks, examples, strict=True)
        ]
        order = sorted((n for n, each in enumerate(episodes) if any(each.owners)), key=lambda n: len(episodes[n].ids))
        if not order:
            return pd.DataFrame(columns=["task", "earlier", "loss", "accuracy"])
        size, parts = max(1, _BATCH_TOKENS // len(episodes[order[-1]].ids)), []
        for start in range(0, len(order), size):
            progress.check()
            numbers = np.array(order[start : start + size])
            part = output_scores(form.model, [episodes[number] for number in numbers])
            parts.append(part.assign(episode=numbers[part["episode"]]).rename(columns={"episode": "task"}))
        return pd.concat(parts, ignore_index=True)

    def shares_after(
        self,
        task: Task,
        examples: Sequence[Pair],
        counts: Sequence[int],
        *,
        described: bool = True,
        progress: Progress = SILENT,
    ) -> dict[int, np.ndarray]:
        """The model's distribution over the options after each count of examples, as far as its context holds them."""
        form, item, found = self._format, task.items[0], {}
        prefix: Prefix | None = None
        for count in sorted(each for each in counts if each <= len(examples)):
            progress.check()
            ids = form.context(task.descriptions[0] * described, examples[:count], item.input)
            if len(ids) + max(len(form.output(option)) for option in item.options) > (form.model.context or np.inf):
                break
            if prefix and tuple(ids[: len(prefix.ids)]) == prefix.ids:
                prefix = prefix.extend(ids[len(prefix.ids) :])
            else:
                prefix = prefill(form.model, ids)
            found[count] = softmax(option_log_probs(form, prefix, item.options).opening[0])
        return found

    def _opening(self, description: str, item: Item) -> Prefix:
        return prefill(self._format.model, self._format.opening(description, item.input))


def js_divergence(p: ArrayLike, q: ArrayLike) -> np.ndarray:
    """Jensen-Shannon divergence in nats, along the last axis: 0 for equal distributions, ln 2 for disjoint ones."""
    middle = np.add(p, q) / 2
    return (rel_entr(p, middle) + rel_entr(q, middle)).sum(-1) / 2


def expected_yield(chances: ArrayLike, draws: int) -> np.ndarray:
    """How many distinct valid outputs `draws` samples hold on average, given each valid output's chance."""
    return (1 - (1 - np.asarray(chances)) ** draws).sum(-1)


class OptionScores(NamedTuple):
    """Log chances, each of shape (temperatures, options)."""

    opening: np.ndarray  # that the output opens with this option, and with no longer one
    whole: np.ndarray  # that it is this option, and then ends


def option_log_probs(
    form: Format, prefix: Prefix, options: Sequence[str], temperatures: Sequence[float] = (1.0,)
) -> OptionScores:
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
        each = torch.stack([chosen / temperature - (logits / temperature).logsumexp(2) for temperature in temperatures])
        parts.append(each.masked_fill(rows < 0, 0))
    scores = torch.cat(parts, 1).cpu().double().numpy().clip(max=0)
    if np.isnan(scores).any():
        raise CutawayError(f"{form.model.name} gave probabilities that are not numbers. Set dtype to float32.")
    bare = [ids[: len(ids) - len(form.end)] for ids in outputs]
    opening, whole = (scores * (np.arange(width) < [[len(ids)] for ids in bare])).sum(2), scores.sum(2)
    # With no end marker "1" would take the mass of "10" too. Longer options go first, so that none is taken off twice.
    for short in sorted(range(len(bare)), key=lambda option: -len(bare[option])):
        if longer := [n for n, ids in enumerate(bare) if ids != bare[short] == ids[: len(bare[short])]]:
            taken = np.exp(opening[:, longer] - opening[:, [short]]).sum(1)
            opening[:, short] = np.maximum(opening[:, short] + np.log((1 - taken).clip(1e-12)), whole[:, short])
    return OptionScores(opening, whole)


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
