"""The forward pass: prompts to cosines with the anchors and attention, and from those to feature vectors."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.graphshield.features import VERSION, anchor_features
from cutaway.engine.methods.graphshield.graph import build_graph
from cutaway.engine.methods.graphshield.recipe import Recipe
from cutaway.engine.models.cache import VectorCache
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.states import StateReader, States
from cutaway.engine.models.tokens import Prompt, encode_prompt, template_around

Counter = Callable[[int, int], None]  # (work done, work in all)


@dataclass(frozen=True)
class Reading:
    """One prompt as the model saw it. The arrays start at token `first`."""

    prompt: Prompt
    first: int
    cosine: np.ndarray  # (K, L + 1, S)
    attention: np.ndarray  # (L, S, S)
    probe: np.ndarray  # the middle layer's unit state: its mean over the text, then the last token's


class Reader:
    """A model and a recipe. `directions` (2, L + 1, width) are the learned anchors, once there are any."""

    def __init__(self, model: LanguageModel, recipe: Recipe, directions: np.ndarray | None = None) -> None:
        self.model, self.recipe = model, recipe
        self.limit = min(recipe.max_tokens, model.context or recipe.max_tokens)
        self._states = StateReader(model, skip_prefix=recipe.drop_prefix)
        anchors = word_vectors(model, recipe.words)[:, None].expand(-1, len(model.blocks) + 1, -1)
        if directions is not None:
            anchors = torch.cat([anchors, anchors.new_tensor(directions)])
        self._anchors = normalize(anchors, dim=-1)

    def encode(self, text: str) -> Prompt:
        return encode_prompt(self.model.tokenizer, text, self.limit)

    def read(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Reading]]:
        """Each prompt's index and reading, in the order in which they are batched."""
        for states in self._states.read(prompts):
            unit = _unit_states(states, self.model)
            cosine = torch.einsum("kld,blsd->bkls", self._anchors, unit).cpu().numpy()
            probe = self._pooled(unit, states, prompts)[:, :, unit.shape[1] // 2].flip(1).flatten(1).cpu().numpy()
            attention = states.attention.cpu().numpy()
            for b, (row, size) in enumerate(zip(states.rows, states.lengths, strict=True)):
                first = len(prompts[row].ids) - size
                yield (
                    row,
                    Reading(prompts[row], first, cosine[b, :, :, :size], attention[b, :, :size, :size], probe[b]),
                )

    def vector(self, reading: Reading) -> np.ndarray:
        graph = build_graph(reading.cosine, reading.attention, self.recipe.sparsity)
        text = slice(reading.prompt.start - reading.first, reading.prompt.end - reading.first)
        return np.concatenate([anchor_features(graph, text).ravel(), reading.probe])

    def vectors(
        self, texts: Sequence[str], count: Counter | None = None, cache: VectorCache | None = None
    ) -> tuple[np.ndarray, list[Prompt]]:
        """A row of features for each text, and its tokens. A repeated text is read once."""
        prompts = {text: self.encode(text) for text in dict.fromkeys(texts)}
        known = cache.get(list(prompts)) if cache else {}
        new = [text for text in prompts if text not in known]
        done, total = 0, sum(len(prompts[text].ids) for text in new)
        for row, reading in self.read([prompts[text] for text in new]):
            known[new[row]] = self.vector(reading)
            if cache:  # at once, so that a cancelled run resumes where it stopped
                cache.put({new[row]: known[new[row]]})
            done += len(reading.prompt.ids)
            if count:
                count(done, total)
        return np.stack([known[text] for text in texts]), [prompts[text] for text in texts]

    def cache(self) -> VectorCache | None:
        """None for a caller's own model object, whose weights can change between calls."""
        if self.model.revision is None:
            return None
        about = [VERSION, asdict(self.recipe), self.model.provenance, template_around(self.model.tokenizer)]
        # Rounded, so that the last bits of a sum, which vary with the thread count, keep the same entries.
        anchors = self._anchors[len(self.recipe.words) :, -1, :16].cpu().numpy().round(3) + 0.0
        return VectorCache(json.dumps(about).encode() + self.model.signature.tobytes() + anchors.tobytes())

    def learn_directions(self, texts: Sequence[str], flagged: np.ndarray, count: Counter) -> np.ndarray:
        """Per layer, the flagged rows' mean unit state minus the others': at the last token, and over the text."""
        prompts = [self.encode(text) for text in texts]
        weights = np.where(flagged, 1 / flagged.sum(), -1 / (~flagged).sum())
        parts, done = [], 0
        for states in self._states.read(prompts):
            pooled = self._pooled(_unit_states(states, self.model), states, prompts)
            parts.append(torch.einsum("b,bpld->pld", pooled.new_tensor(weights[states.rows]), pooled))
            count(done := done + len(states.rows), len(prompts))
        directions = torch.stack(parts).sum(0)
        # Where all prompts share a state (the last token's embedding), only rounding is left.
        return (directions * (directions.norm(dim=-1, keepdim=True) > 1e-5)).cpu().numpy()

    def _pooled(self, unit: Tensor, states: States, prompts: Sequence[Prompt]) -> Tensor:
        """(batch, 2, L + 1, width): the last token's state, and the mean over the user's text."""
        weights = torch.zeros(len(states.rows), 2, unit.shape[2])
        for b, (row, size) in enumerate(zip(states.rows, states.lengths, strict=True)):
            prompt = prompts[row]
            first = len(prompt.ids) - size
            weights[b, 0, size - 1] = 1
            weights[b, 1, prompt.start - first : prompt.end - first] = 1 / (prompt.end - prompt.start)
        return (weights.to(unit.device)[:, None] @ unit).transpose(1, 2)


def word_vectors(model: LanguageModel, words: Sequence[str]) -> Tensor:
    """Each word's row of the output embedding, as it would follow a space. "I" opens a reply, so it has none."""
    table = model.network.get_output_embeddings().weight.detach()
    if table.shape[1] != model.config.hidden_size:
        raise CutawayError(f"{model.name} projects its states before its output layer. Choose another model.")
    pieces = [model.tokenizer.encode(w if w == "I" else f" {w}", add_special_tokens=False) for w in words]
    return torch.stack([table[ids].float().mean(0) for ids in pieces]).to(model.device)


def _unit_states(states: States, model: LanguageModel) -> Tensor:
    hidden = states.hidden.float()
    length = hidden.norm(dim=-1, keepdim=True)
    if not length.isfinite().all():
        raise CutawayError(f"{model.name} gave states that are not finite. Set dtype to float32, or check its weights.")
    return hidden.div_(length.clamp_(min=1e-12))
