"""The graph and its features against brute force and networkx."""

from dataclasses import replace
from itertools import pairwise, product

import networkx as nx
import numpy as np
import pytest
import torch

from cutaway.engine.methods.graphshield import features, graph, graph_features
from cutaway.engine.methods.graphshield.graph import Sparsity, build_graph


def random_inputs(seed, depth=4, size=24, anchors=2):
    random = np.random.default_rng(seed)
    attention = np.tril(np.exp(2 * random.normal(size=(depth, size, size))))
    attention /= attention.sum(-1, keepdims=True)
    return random.uniform(-1, 1, (anchors, depth + 1, size)).astype(np.float32), attention.astype(np.float32)


def batched(*prompts):
    """Padded with values that would spoil any feature that read them."""
    sizes = torch.tensor([attention.shape[-1] for _, attention in prompts])
    widths = [[(0, 0), (0, 0), (0, int(sizes.max() - size))] for size in sizes]
    padded = [np.pad(cosine, width, constant_values=9) for (cosine, _), width in zip(prompts, widths, strict=True)]
    attention = torch.zeros(len(prompts), len(prompts[0][1]), sizes.max(), sizes.max())
    for row, ((_, own), size) in enumerate(zip(prompts, sizes, strict=True)):
        attention[row, :, :size, :size], attention[row, :, size:] = torch.from_numpy(own), torch.nan
    return torch.from_numpy(np.stack(padded)), attention, sizes


def features_of(*prompts, text=slice(0, 1), sparsity=None):
    cosine, attention, sizes = batched(*prompts)
    in_text = torch.zeros(len(prompts), cosine.shape[-1], dtype=torch.bool)
    in_text[:, text] = True
    return graph_features.graph_features(cosine, attention, sizes, in_text, sparsity or Sparsity()).numpy()


def path_weight(attention, alpha, path, first_layer=0):
    steps = enumerate(pairwise(path), first_layer)
    return np.prod([alpha * (i == j) + (1 - alpha) * attention[layer, i, j] for layer, (j, i) in steps])


def test_reach_is_the_sum_over_all_paths():
    _, attention = random_inputs(0, depth=3, size=4)
    rho = graph.reach(attention, 0.6)
    by_paths = [sum(path_weight(attention, 0.6, (t, *via, 3)) for via in product(range(4), repeat=2)) for t in range(4)]
    np.testing.assert_allclose(rho[0], by_paths, rtol=1e-5)
    np.testing.assert_allclose(rho.sum(1), 1, rtol=1e-5)
    np.testing.assert_array_equal(graph.reach(attention, 1.0), [[0, 0, 0, 1]] * 4)


def test_leaving_out_leading_tokens_changes_no_other_reach():
    _, attention = random_inputs(1)
    np.testing.assert_allclose(graph.reach(attention[:, 5:, 5:], 0.9), graph.reach(attention, 0.9)[:, 5:], rtol=1e-5)


@pytest.mark.parametrize("start", range(4))
def test_the_strongest_route_is_the_best_of_all_paths(start):
    _, attention = random_inputs(start, depth=4, size=5)
    paths = [(start, *via, 4) for via in product(range(5), repeat=2)]
    best = max(paths, key=lambda path: path_weight(attention, 0.3, path, first_layer=1))
    assert graph.strongest_route(attention, 0.3, 1, start) == list(best)


def test_the_closed_form_null_matches_random_pairings():
    random = np.random.default_rng(0)
    earlier, routed = np.tril(random.random((12, 12)), -1), random.random((1, 12))
    mean, deviation = graph.null_moments(earlier, routed)
    drawn = random.choice(earlier[9, :9], 200_000) * random.choice(routed[0, :9], 200_000)
    assert (mean[0, 9], deviation[0, 9]) == pytest.approx((drawn.mean(), drawn.std()), rel=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sparsity", [Sparsity(), Sparsity(0.5, 0.0, 0.5)])
@pytest.mark.parametrize("cells", [1, 250_000])
def test_edges_equal_a_plain_loop(seed, sparsity, cells, monkeypatch):
    monkeypatch.setattr(graph, "_CELLS_AT_ONCE", cells)
    cosine, attention = random_inputs(seed)
    built = build_graph(cosine, attention, sparsity)
    z = (cosine - cosine.mean(-1, keepdims=True)) / cosine.std(-1, keepdims=True)
    routed = np.log1p(np.exp(z)) * graph.reach(attention, sparsity.alpha)
    expected = []
    for k, layer in product(range(2), range(4)):
        passed = []
        for i in range(2, 24):
            null = np.outer((1 - sparsity.alpha) * attention[layer, i, :i], routed[k, layer, :i]).astype(float)
            bar = null.mean() + sparsity.z_threshold * null.std()
            passed += [(k, layer, j, i, null[j, j]) for j in range(i) if null[j, j] > bar]
        expected += sorted(passed, key=lambda edge: -edge[-1])[: int(sparsity.edges_per_token * 24)]
    edges = built.edges
    assert len(expected) > 20
    found = np.column_stack([edges.anchor, edges.layer, edges.source, edges.target, edges.weight])
    np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert (edges.z > sparsity.z_threshold).all()

    monkeypatch.setattr(graph_features, "_CELLS_ON_CPU", cells)
    inputs = torch.from_numpy(attention[None]), torch.from_numpy(built.routed[None]), torch.tensor([24])
    on_device = np.column_stack(graph_features.kept_edges(*inputs, sparsity))
    np.testing.assert_allclose(on_device, sorted(expected, key=lambda edge: (edge[0], -edge[-1])), rtol=1e-4)


@pytest.mark.parametrize("sparsity", [Sparsity(), Sparsity(0.5, 0.0, 0.5)])
def test_a_prompt_has_the_same_features_in_any_batch(sparsity):
    prompts = [random_inputs(size, size=size) for size in (24, 3, 17)]
    alone = np.concatenate([features_of(each, sparsity=sparsity) for each in prompts])
    np.testing.assert_allclose(features_of(*prompts, sparsity=sparsity), alone, atol=1e-5)


def test_graphs_that_take_turns_have_the_same_features(monkeypatch):
    prompts = [random_inputs(size, size=size) for size in (24, 3, 17)]
    together = features_of(*prompts)
    monkeypatch.setattr(graph_features, "_TOKEN_GRAPH_CELLS", 1)
    np.testing.assert_allclose(features_of(*prompts), together, rtol=1e-4, atol=1e-6)


def test_a_stricter_test_never_adds_an_edge():
    inputs = random_inputs(2)
    kept = []
    for threshold in (1.0, 2.5, 4.0):
        edges = build_graph(*inputs, replace(Sparsity(), z_threshold=threshold, edges_per_token=99)).edges
        kept.append(set(zip(edges.anchor, edges.layer, edges.source, edges.target, strict=True)))
    assert kept[0] > kept[1] > kept[2]


@pytest.mark.parametrize("seed", range(3))
def test_token_graph_measures_match_networkx(seed, monkeypatch):
    monkeypatch.setattr(graph_features, "POWER_STEPS", 1000)
    size, edges = 24, build_graph(*random_inputs(seed), Sparsity(0.5, 0.5)).edges
    listed = graph_features.EdgeList(*map(torch.from_numpy, list(vars(edges).values())[:5]))
    tokens, real = graph_features.token_graphs(listed, 2, size), torch.ones(2, size, dtype=torch.bool)
    both_ways = tokens + tokens.mT
    scale = both_ways.sum(2).clamp(min=1e-300) ** -0.5
    labels = np.random.default_rng(seed).integers(4, size=(2, size))

    of_second = edges[edges.anchor == 1]
    summed = np.zeros((size, size))
    np.add.at(summed, (of_second.source, of_second.target), of_second.weight)
    directed, undirected = nx.DiGraph(summed), nx.Graph(summed + summed.T)
    parts = [set(np.flatnonzero(labels[1] == part)) for part in range(4)]
    spectrum = np.linalg.eigvalsh(nx.normalized_laplacian_matrix(undirected).toarray())
    renyi = -np.log(((spectrum / spectrum.sum()) ** 2).sum()) / np.log(size)
    leading = np.abs(np.linalg.eigh(summed + summed.T)[1][:, -1])

    ranks = list(nx.pagerank(directed, tol=1e-12, max_iter=1000).values())
    np.testing.assert_allclose(graph_features.pagerank(tokens, real)[1], ranks, atol=1e-6)
    np.testing.assert_allclose(graph_features.eigenvector_centrality(both_ways, real)[1], leading, atol=1e-5)
    modularity = graph_features.modularity(both_ways, torch.from_numpy(labels))[1]
    assert modularity == pytest.approx(nx.community.modularity(undirected, parts), 1e-5)
    normalised = both_ways * scale[:, :, None] * scale[:, None]
    assert graph_features.spectral_entropy(normalised, real.sum(1))[1] == pytest.approx(renyi, 1e-5)


def test_communities_never_join_two_cliques():
    joined = torch.from_numpy(nx.to_numpy_array(nx.barbell_graph(6, 0)))
    degree = joined.sum(1)
    normalised = joined / (degree[:, None] * degree).sqrt()
    [labels] = graph_features.communities(normalised[None], degree[None], torch.tensor([12])).tolist()
    assert not set(labels[:6]) & set(labels[6:])


def test_entropy_at_its_extremes():
    mass = torch.tensor([[2.0, 2, 2], [0, 9, 0]])
    np.testing.assert_allclose(graph_features.entropy(mass, torch.tensor([3, 3])), [1, 0], atol=1e-6)


@pytest.mark.parametrize(("depth", "size"), [(1, 1), (2, 2), (3, 3), (7, 40)])
def test_features_are_finite_and_named_at_any_size(depth, size):
    [values] = features_of(random_inputs(0, depth, size))
    assert values.shape == (2, len(features.SEMANTIC + features.STRUCTURAL + features.LEVELS))
    assert np.isfinite(values).all()
    if size < 3:
        assert not values[:, len(features.SEMANTIC) : -len(features.LEVELS)].any()


def test_named_features_hold_what_their_names_say():
    cosine, attention = random_inputs(3, depth=6)
    built = build_graph(cosine, attention, Sparsity())
    names = features.SEMANTIC + features.STRUCTURAL + features.LEVELS
    value = dict(zip(names, features_of((cosine, attention), text=slice(2, 20))[0, 1], strict=True))
    edges = built.edges[built.edges.anchor == 1]
    weight = edges.weight
    expected = {
        "inequality of all edges": np.abs(weight[:, None] - weight).mean() / (2 * weight.mean()),
        "weight of the top 1% of edges": weight.max() / weight.sum(),
        "total routed score, middle layers": np.log(built.routed[1, 2:4].sum()),
        "edges per token, late layers": (edges.layer >= 4).sum() / 48,
        "weight into the last token": edges.weight[edges.target == 23].sum() / edges.weight.sum(),
        "cosine of the last token, layer band 1 of 6": cosine[1, 1, -1],
        "cosine of the user's text, layer band 6 of 6": cosine[1, 6, 2:20].mean(),
    }
    assert {name: value[name] for name in expected} == pytest.approx(expected, rel=1e-4)
