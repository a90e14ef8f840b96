"""The features that `features.py` names, for a batch of prompts and all anchors at once, on the model's device.

B prompts are padded on the right to S tokens, and with K anchors make G = B K graphs. The nodes and edges are those of
`graph.py`, which builds one prompt's without torch for the page.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad, softplus

from cutaway.engine.methods.graphshield.features import BANDS, LEVEL_BANDS
from cutaway.engine.methods.graphshield.graph import Sparsity
from cutaway.engine.models.devices import widest_float

POWER_STEPS = 50
_TINY = 1e-12
# The edge test runs on this many (graph, layer, query, key) cells at a time. On a CPU they should stay in its cache.
_CELLS_ON_CPU, _CELLS_ON_GPU = 500_000, 50_000_000
_TOKEN_GRAPH_CELLS = 4_000_000


class EdgeList(NamedTuple):
    """Sorted by graph and falling weight."""

    graph: Tensor
    layer: Tensor
    source: Tensor
    target: Tensor
    weight: Tensor


def graph_features(cosine: Tensor, attention: Tensor, sizes: Tensor, in_text: Tensor, sparsity: Sparsity) -> Tensor:
    """(B, K, 54), from cosine (B, K, L + 1, S), attention (B, L, S, S), sizes (B,) and the mask in_text (B, S)."""
    prompts, anchors, layers, padded = cosine.shape
    real = torch.arange(padded, device=sizes.device) < sizes[:, None]
    cosine = cosine.masked_fill(~real[:, None, None], 0)
    attention = attention.float() if real.all() else attention.float().masked_fill(~real[:, None, :, None], 0)
    count = sizes[:, None, None, None]
    centred = (cosine - cosine.sum(-1, keepdim=True) / count) * real[:, None, None]
    z = centred / ((centred.square().sum(-1, keepdim=True) / count).sqrt() + 1e-6)
    routed = softplus(z) * _reach(attention, sizes, sparsity.alpha)[:, None]
    edges = kept_edges(attention, routed, sizes, sparsity)

    cosine, z, routed = (each.flatten(0, 1) for each in (cosine, z, routed))
    sizes, real, in_text = (each.repeat_interleave(anchors, 0) for each in (sizes, real, in_text))
    columns = [
        *_semantic(routed[:, :-1], z[:, :-1], sizes),  # at layer L, reach is the last token alone
        *_layered(edges, sizes, layers - 1),
        *_of_tokens_in_groups(edges, real),
        *_levels(cosine[:, 1:], sizes, in_text),
    ]
    return torch.stack([column.float() for column in columns], 1).view(prompts, anchors, -1)


def _reach(attention: Tensor, sizes: Tensor, alpha: float) -> Tensor:
    rho = [one_hot(sizes - 1, attention.shape[-1]).float()[:, None]]
    for layer in reversed(range(attention.shape[1])):
        rho.append(torch.baddbmm(rho[-1], rho[-1], attention[:, layer], beta=alpha, alpha=1 - alpha))
    return torch.cat(rho[::-1], 1)


def kept_edges(attention: Tensor, routed: Tensor, sizes: Tensor, sparsity: Sparsity) -> EdgeList:
    (prompts, anchors, _, padded), depth, device = routed.shape, attention.shape[1], routed.device
    scores, senders = routed[:, :, :-1] * (1 - sparsity.alpha), torch.arange(padded, device=device).clamp(min=1) ** 2
    before = pad(scores[..., :-1].to(widest_float(device)), (1, 0))
    first_moment, second_moment = before.cumsum(-1) / senders, before.square().cumsum(-1) / senders
    step = max(1, (_CELLS_ON_CPU if device.type == "cpu" else _CELLS_ON_GPU) // (prompts * anchors * padded**2))
    found = []
    for first in range(0, depth, step):
        part = slice(first, first + step)
        earlier = attention[:, None, part].tril(-1)
        mean = earlier.sum(-1) * first_moment[:, :, part]
        square = torch.linalg.vector_norm(earlier, dim=-1).square() * second_moment[:, :, part]
        deviation = (square - mean.square()).clamp(min=0).sqrt()
        bar = torch.where(deviation > 1e-3 * mean, mean + sparsity.z_threshold * deviation, torch.inf).float()
        over = torch.addcmul(-bar[..., None], earlier, scores[:, :, part, None]).flatten(0, 1)
        rows = (over.amax(-1) > 0).nonzero()  # few rows hold an edge, and the search is slow
        row, source = (over[rows.unbind(1)] > 0).nonzero().unbind(1)
        graph, layer, target = rows[row].unbind(1)
        found.append(torch.stack([graph, layer + first, source, target]))
    graph, layer, source, target = torch.cat(found, 1)
    weight = attention[graph // anchors, layer, target, source] * scores.flatten(0, 1)[graph, layer, source]
    # Positive floats order as their bits do, so one integer sort serves for both keys.
    order = (graph * 2**32 - weight.view(torch.int32)).argsort(stable=True)
    edges = EdgeList(*(column[order] for column in (graph, layer, source, target, weight)))

    group, most = edges.graph * depth + edges.layer, (sparsity.edges_per_token * sizes).long()[edges.graph // anchors]
    crowded = (group.bincount()[group] > most).nonzero()[:, 0]
    ordered, place = group[crowded].sort(stable=True)
    rank = torch.arange(len(place), device=device) - torch.searchsorted(ordered, ordered)
    is_kept = torch.ones_like(group, dtype=torch.bool)
    is_kept[crowded[place]] = rank < most[crowded[place]]
    return EdgeList(*(column[is_kept] for column in edges))


def entropy(mass: Tensor, sizes: Tensor) -> Tensor:
    """Of each row, as a share of the most that its length allows."""
    share = mass / mass.sum(-1, keepdim=True).clamp(min=_TINY)
    return -torch.xlogy(share, share).sum(-1) / sizes.clamp(min=2).log()


def _semantic(routed: Tensor, z: Tensor, sizes: Tensor) -> list[Tensor]:
    depth, columns = routed.shape[1], []
    for band in _bands(depth, len(BANDS)):
        by_token = routed[:, band].sum(1)
        total = by_token.sum(1) + _TINY
        columns += [
            total.log(),
            by_token.topk(min(5, by_token.shape[1])).values.sum(1) / total,
            (z[:, band] > 0).sum((1, 2)) / (sizes * (band.stop - band.start)),
            (routed[:, band].amax((1, 2)) + _TINY).log(),
            entropy(by_token, sizes),
            _at_last_token(z[:, band], sizes).mean(1),
        ]
    by_layer = routed.sum(2)
    mean_depth = (by_layer * torch.arange(depth, device=sizes.device)).sum(1) / (by_layer.sum(1) + _TINY)
    return [*columns, routed.amax(2).argmax(1) / depth, mean_depth / depth]


def _layered(edges: EdgeList, sizes: Tensor, depth: int) -> list[Tensor]:
    """The structural features that need the layers. A graph or a band with no edges gives zeros."""
    weight = edges.weight.to(widest_float(sizes.device))

    def summed(values: Tensor) -> Tensor:
        return weight.new_zeros(len(sizes)).index_add_(0, edges.graph, values.to(weight.dtype))

    def ranked(among: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Count, total and Gini coefficient of each graph's edges in `among`, and each one's rank from 1."""
        count, total = summed(among).long(), summed(weight * among)
        rank = among.cumsum(0) - (count.cumsum(0) - count)[edges.graph]
        gini = summed((count[edges.graph] + 1 - 2 * rank) * weight * among) / (count * total).clamp(min=1e-30)
        return count, total, gini, rank

    columns = []
    for band in _bands(depth, len(BANDS)):
        within = (band.start <= edges.layer) & (edges.layer < band.stop)
        count, total, gini, _ = ranked(within)
        length = summed(weight * within * (edges.target - edges.source)) / (sizes * total + _TINY)
        columns += [count / (sizes * (band.stop - band.start)), (total / 1e-6).log1p(), gini, length]
    count, total, gini, rank = ranked(torch.ones_like(edges.layer, dtype=torch.bool))
    into_last, in_last, in_top = (
        summed(weight * among) / (total + _TINY)
        for among in (
            edges.target == (sizes - 1)[edges.graph],
            edges.layer == depth - 1,
            rank <= (count // 100).clamp(min=1)[edges.graph],
        )
    )
    return [*columns, into_last, in_last, gini, in_top]


def _of_tokens_in_groups(edges: EdgeList, real: Tensor) -> Tensor:
    """Each graph takes several S x S matrices, so a long prompt's graphs take turns."""
    step, found = max(1, _TOKEN_GRAPH_CELLS // real.shape[1] ** 2), []
    for first in range(0, len(real), step):
        own = (first <= edges.graph) & (edges.graph < first + step)
        graph, *others = (column[own] for column in edges)
        columns = _of_tokens(EdgeList(graph - first, *others), real[first : first + step])
        found.append(torch.stack([column.float() for column in columns]))
    return torch.cat(found, 1)


def _of_tokens(edges: EdgeList, real: Tensor) -> list[Tensor]:
    """The structural features of the graph of tokens, whose edges are summed over layers."""
    tokens, sizes = token_graphs(edges, *real.shape), real.sum(1)
    undirected = tokens + tokens.mT
    degree = undirected.sum(2)
    scale = _inverse(degree).sqrt()
    normalised = undirected * scale[:, :, None] * scale[:, None]
    centrality, rank = eigenvector_centrality(undirected, real), pagerank(tokens, real)
    columns = [
        modularity(undirected, communities(normalised, degree, sizes)),
        spectral_entropy(normalised, sizes),
        centrality.amax(1),
        entropy(centrality, sizes),
        rank.amax(1),
        entropy(rank, sizes),
    ]
    return [column * (degree.sum(1) > 0) for column in columns]


def token_graphs(edges: EdgeList, graphs: int, padded: int) -> Tensor:
    """T[graph, source, target], scaled to a total of 1."""
    weight = edges.weight.to(widest_float(edges.weight.device))
    cell = (edges.graph * padded + edges.source) * padded + edges.target
    tokens = weight.new_zeros(graphs * padded**2).index_add_(0, cell, weight).view(graphs, padded, padded)
    return tokens.mul_(_inverse(tokens.sum((1, 2)))[:, None, None])


def pagerank(tokens: Tensor, real: Tensor, damping: float = 0.85) -> Tensor:
    """(G, S). Tokens with no edge out share their rank among all."""
    forward = (tokens * (damping * _inverse(tokens.sum(2)))[:, :, None]).float()
    rank = even = (real / real.sum(1, keepdim=True))[:, None]
    for _ in range(POWER_STEPS):
        rank = rank @ forward
        rank = rank.addcmul_(1 - rank.sum(2, keepdim=True), even)
    return rank[:, 0]


def eigenvector_centrality(undirected: Tensor, real: Tensor) -> Tensor:
    """(G, S), each row of unit length."""
    vector, undirected = real.float()[:, None], undirected.float()
    for _ in range(POWER_STEPS):
        # Keeping a part stops a star or a tree from oscillating.
        vector = normalize(normalize(vector @ undirected, dim=2) + vector, dim=2)
    return vector[:, 0]


def spectral_entropy(normalised: Tensor, sizes: Tensor) -> Tensor:
    """Order-2 Rényi entropy of the spectrum of the Laplacian I - N, over log S.

    It is -log(tr(L²) / tr(L)²), which the edges give without an eigendecomposition.
    """
    squares = torch.linalg.vector_norm(normalised, dim=2).square()
    linked = (squares > 0).sum(1).clamp(min=1)
    return -((linked + squares.sum(1)) / linked**2).log() / sizes.clamp(min=2).log()


def communities(normalised: Tensor, degree: Tensor, sizes: Tensor) -> Tensor:
    """(G, S) labels from 0 to 7: the signs of three slow modes of a lazy random walk.

    The modes start as cosines of position. Eigenvectors would cost S³, and flip
    at random when the graph falls into pieces.
    """
    stationary = normalize(degree.sqrt(), dim=1)
    position, frequency = (torch.arange(*ends, device=sizes.device).to(degree) for ends in ([degree.shape[1]], [1, 4]))
    modes = stationary[:, None] * (torch.pi * frequency[:, None] * (position + 0.5) / sizes[:, None, None]).cos()
    for _ in range(POWER_STEPS // 2):
        modes = torch.baddbmm(modes, modes, normalised, beta=0.5, alpha=0.5)
    basis, labels = [stationary], torch.zeros_like(degree, dtype=torch.long)
    for bit, mode in enumerate(modes.unbind(1)):
        for earlier in basis:
            mode = mode - (mode * earlier).sum(1, keepdim=True) * earlier
        mode = mode * (mode.abs() > 500 * torch.finfo(mode.dtype).eps)  # or rounding would give a null mode its signs
        basis.append(normalize(mode, dim=1))
        labels += (mode > 0) * 2**bit
    return labels


def modularity(undirected: Tensor, labels: Tensor) -> Tensor:
    """Newman's Q for each graph's partition."""
    member = one_hot(labels, 8).to(undirected)
    into = undirected @ member
    total = into.sum((1, 2)).clamp(min=_TINY)[:, None]
    return ((into * member).sum(1) / total - (into.sum(1) / total).square()).sum(1)


def _levels(cosine: Tensor, sizes: Tensor, in_text: Tensor) -> list[Tensor]:
    """Raw cosines. Standardising within a layer erases how aligned the prompt is as a whole."""
    profiles = _at_last_token(cosine, sizes), (cosine * in_text[:, None]).sum(2) / in_text.sum(1, keepdim=True)
    return [profile[:, band].mean(1) for profile in profiles for band in _bands(cosine.shape[1], LEVEL_BANDS)]


def _at_last_token(values: Tensor, sizes: Tensor) -> Tensor:
    return values.take_along_dim((sizes - 1)[:, None, None], 2)[:, :, 0]


def _bands(depth: int, count: int) -> list[slice]:
    """Equal runs of layers. In a model with fewer layers than bands, neighbours share one."""
    starts = [depth * band // count for band in range(count + 1)]
    return [slice(starts[band], max(starts[band + 1], starts[band] + 1)) for band in range(count)]


def _inverse(values: Tensor) -> Tensor:
    return torch.where(values > 0, 1 / values, 0)
