"""The forward pass: prompts to cosines with the anchors and attention, and from those to feature vectors."""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.graphshield.features import ANCHOR_WORDS, VERSION, Recipe
from cutaway.engine.methods.graphshield.graph import Graph, Sparsity, build_graph
from cutaway.engine.methods.graphshield.graph_features import graph_features
from cutaway.engine.models.cache import VectorCache
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.models.states import StateReader, States, attention_layers
from cutaway.engine.models.tokens import Prompt, encode_prompt, template_around
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.spans import Span, normalise, passages, run_ons, sentences

Counter = Callable[[int, int], None]  # (work done, work in all)
_PASSAGE_TOKENS, _MOST_TOKENS = 128, 65_536
_SPARE_TOKENS = 2  # a span may be tokenised a little differently on its own


def trace_prompt(
    text: str,
    model: Any,
    tokenizer: Any = None,
    *,
    anchors: Sequence[str] = ANCHOR_WORDS,
    max_tokens: int = 512,
    alpha: float = Sparsity.alpha,
    z_threshold: float = Sparsity.z_threshold,
    drop_prefix: bool = True,
    device: str = "auto",
    dtype: str = "auto",
    progress: Progress = SILENT,
) -> "Trace":
    """One prompt's graphs in any causal model. It needs no detector. The arguments are those of `Detector.fit`."""
    recipe = Recipe.checked(anchors, max_tokens, drop_prefix, Sparsity(alpha, z_threshold))
    given = model if tokenizer is None else (model, tokenizer)
    loaded = load_language_model(given, device, dtype, progress, check=attention_layers)
    return FeatureExtractor(loaded, recipe).trace(normalise(text).text if isinstance(text, str) else text)


@dataclass(frozen=True, repr=False)
class Trace:
    """One prompt's forward pass, with its `graph` and that graph's `nodes` and `edges` as tables.

    The arrays start at token `first`, after the opening of the chat template.
    """

    extractor: "FeatureExtractor"
    text: str
    prompt: Prompt
    first: int
    cosine: np.ndarray  # (K, L + 1, S)
    attention: np.ndarray  # (L, S, S)
    states: np.ndarray  # the middle layer's unit state: its mean over the text, then the last token's
    token_states: np.ndarray  # (S, width): that layer's unit state at each token
    vector: np.ndarray  # the graphs' features, then `states`

    @property
    def anchors(self) -> tuple[str, ...]:
        return self.extractor.recipe.anchors[: len(self.cosine)]

    @cached_property
    def graph(self) -> Graph:
        return build_graph(self.cosine, self.attention, self.extractor.recipe.sparsity)

    @property
    def nodes(self) -> pd.DataFrame:
        return self.graph.node_table(self.anchors, self.prompt.labels, self.first)

    @property
    def edges(self) -> pd.DataFrame:
        return self.graph.edge_table(self.anchors, self.first)


class FeatureExtractor:
    """A model and a recipe. `directions` (2, L + 1, width) are the learned anchors, once there are any."""

    def __init__(self, model: LanguageModel, recipe: Recipe, directions: np.ndarray | None = None) -> None:
        self.model, self.recipe = _twin(model) if model.revision is None else model, recipe
        self.limit = min(recipe.max_tokens, model.context or recipe.max_tokens)
        self._states = StateReader(self.model, skip_prefix=recipe.drop_prefix)
        self._middle = (len(model.blocks) + 1) // 2
        self._lower_states = StateReader(self.model, skip_prefix=recipe.drop_prefix, depth=self._middle)
        anchors = word_vectors(model, recipe.words)[:, None].expand(-1, len(model.blocks) + 1, -1)
        if directions is not None:
            anchors = torch.cat([anchors, anchors.new_tensor(directions)])
        self._anchors = normalize(anchors, dim=-1)

    def encode(self, text: str) -> Prompt:
        return encode_prompt(self.model.tokenizer, text, self.limit)

    def trace(self, text: str) -> Trace:
        if not isinstance(text, str) or not text.strip():
            raise CutawayError("There is no prompt to trace. Pass one string that is not empty.")
        prompt = self.encode(text)
        [states] = self._states.read([prompt])
        unit, [size] = _unit_states(states, self.model), states.lengths
        cosine, vectors = self._features(unit, states, [prompt])
        parts = cosine[0], states.attention[0], vectors[0, -2 * unit.shape[-1] :], unit[0, self._middle], vectors[0]
        return Trace(self, text, prompt, len(prompt.ids) - size, *(part.clone().cpu().numpy() for part in parts))

    def spans(self, text: str) -> list[Span] | None:
        """Its sentences, their run-on parts and its passages, each short enough to read whole. None past the limit."""
        offsets = self.model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        starts = np.array([start for start, _ in offsets.offset_mapping], int)
        if len(starts) > _MOST_TOKENS:
            return None
        room = min(_PASSAGE_TOKENS, self.limit - self._template_tokens - _SPARE_TOKENS)
        units = []
        for start, end in sentences(text):
            first, last = np.searchsorted(starts, [start, end])
            cuts = [start, *starts[first:last][:: max(1, room // 3)][1:].tolist(), end]
            pieces = [(start, end)] if last - first < room else zip(cuts, cuts[2:], strict=False)
            units += [(a, b) for a, b in pieces if text[a:b].strip()]
        return units + run_ons(text, units) + passages(units, starts, room)

    @cached_property
    def _template_tokens(self) -> int:
        prompt = encode_prompt(self.model.tokenizer, "a")
        return len(prompt.ids) - (prompt.end - prompt.start)

    def measure(
        self, texts: Sequence[str], count: Counter | None = None, *, cached: bool = False, graphs: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """A row of features for each text, none of which may be empty, and the tokens cut from each one's middle.

        A repeated text runs once. Without `graphs` the pass ends at the middle layer, and their columns are 0.
        """
        prompts = {text: self.encode(text) for text in dict.fromkeys(texts)}
        with VectorCache(self._cache_recipe(graphs) if cached else None) as cache:
            known = cache.get(list(prompts))
            new = [text for text in prompts if text not in known]
            done, total = 0, sum(len(prompts[text].ids) for text in new)
            for text, vector in self._vectors(new, [prompts[text] for text in new], graphs):
                known[text] = vector
                cache.put({text: vector})  # at once, so that a cancelled run resumes where it stopped
                if count:
                    count(done := done + len(prompts[text].ids), total)
        return np.stack([known[text] for text in texts]), np.array([prompts[text].cut_tokens for text in texts])

    def _vectors(self, texts: list[str], prompts: list[Prompt], graphs: bool) -> Iterator[tuple[str, np.ndarray]]:
        """In the order in which they are batched."""
        for states in (self._states if graphs else self._lower_states).read(prompts):
            if graphs:
                vectors = self._features(_unit_states(states, self.model), states, prompts)[1]
            else:
                unit = _unit_states(replace(states, hidden=states.hidden[:, -1:]), self.model)
                vectors = pad(self._pooled(unit, states, prompts)[:, :, 0].flip(1).flatten(1), (self._columns, 0))
            yield from zip([texts[row] for row in states.rows], vectors.cpu().numpy(), strict=True)

    @cached_property
    def _columns(self) -> int:
        return len(self.recipe.names)

    def _features(self, unit: Tensor, states: States, prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """The cosines with the anchors, and a vector for each prompt."""
        cosine = torch.einsum("kld,blsd->bkls", self._anchors, unit)
        sizes, in_text = torch.tensor(states.lengths).to(unit.device), _pooling(unit, states, prompts)[:, 1] > 0
        graphs = graph_features(cosine, states.attention, sizes, in_text, self.recipe.sparsity)
        middle = self._pooled(unit[:, self._middle, None], states, prompts)[:, :, 0].flip(1)
        return cosine, torch.cat([graphs.flatten(1), middle.flatten(1)], 1)

    def _cache_recipe(self, graphs: bool) -> bytes | None:
        """None for a caller's own model object, whose weights can change between calls."""
        if self.model.revision is None:
            return None
        about = [VERSION, graphs, asdict(self.recipe), self.model.provenance, template_around(self.model.tokenizer)]
        # Rounded, so that the last bits of a sum, which vary with the thread count, keep the same entries.
        anchors = self._anchors[len(self.recipe.words) :, -1, :16].cpu().numpy().round(3) + 0.0
        return json.dumps(about).encode() + self.model.signature.tobytes() + anchors.tobytes()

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
        return (_pooling(unit, states, prompts)[:, None] @ unit).transpose(1, 2)


def _pooling(unit: Tensor, states: States, prompts: Sequence[Prompt]) -> Tensor:
    weights = torch.zeros(len(states.rows), 2, unit.shape[2])
    for b, (row, size) in enumerate(zip(states.rows, states.lengths, strict=True)):
        prompt = prompts[row]
        first = len(prompt.ids) - size
        weights[b, 0, size - 1] = 1
        weights[b, 1, prompt.start - first : prompt.end - first] = 1 / (prompt.end - prompt.start)
    return weights.to(unit.device)


def _twin(model: LanguageModel) -> LanguageModel:
    """The caller's own weights under new modules, with their own configuration, hooks and tokenizer.

    A pass sets hooks and switches the attention's kernel, and must do neither to a model that another thread is using.
    """
    network = model.network
    shared: dict[int, Any] = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    for module in network.modules():
        shared |= {id(hooks): OrderedDict() for hooks in (module._forward_hooks, module._forward_pre_hooks)}
        if placement := getattr(module, "_hf_hook", None):  # accelerate's, which may hold offloaded weights
            shared[id(placement)] = placement
    return replace(model, network=deepcopy(network, shared), tokenizer=deepcopy(model.tokenizer))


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
