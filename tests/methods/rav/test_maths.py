"""The losses against plain loops and closed forms, and the rest against other libraries."""

import math
from itertools import permutations, product

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.cluster import SpectralClustering
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors
from torch.nn.functional import cosine_similarity, one_hot

from cutaway.engine.methods.rav import graph, training
from cutaway.engine.methods.rav.lab.experiments import scores
from cutaway.engine.methods.rav.preparation import Scaling
from tests.methods.rav.fixtures import blobs

V, N, K, TAU = 3, 9, 4, 0.5


def drawn(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def match(a, b):
    return math.exp(cosine_similarity(a, b, dim=0) / TAU)


def test_relations_and_alignment_equal_plain_loops():
    codes = drawn(V, N, 2)
    each, whole = training.relations(codes, 2.0)
    together = torch.cat(list(codes), 1)
    torch.testing.assert_close(each, (-torch.cdist(codes, codes).square() / 2).exp())
    torch.testing.assert_close(whole, (-torch.cdist(together, together).square() / 2).exp())
    expected = -sum(
        math.log(match(each[v, i], whole[i]) / (sum(match(each[v, i], row) for row in whole) - math.exp(1 / TAU)))
        for v, i in product(range(V), range(N))
    )
    assert training.alignment_loss(each, whole).item() == pytest.approx(expected / N)
    identity = torch.eye(20, dtype=torch.float64)
    # Row i matches itself alone, which the paper's subtraction then takes out of the sum.
    assert training.alignment_loss(identity.expand(V, -1, -1), identity) == pytest.approx(V * (math.log(19) - 1 / TAU))


def test_a_following_sigma_ignores_the_scale_of_the_codes():
    torch.testing.assert_close(
        training.relations(drawn(V, N, 2), None), training.relations(1000 * drawn(V, N, 2), None)
    )


def test_the_label_loss_equals_a_plain_loop_and_ignores_any_ordering():
    q, weights = drawn(V, N, K).softmax(-1), drawn(V, V).softmax(1)
    expected = 0.3 * sum(r * math.log(r) for r in q.mean(1).flatten())
    for (v, u), j in product(permutations(range(V), 2), range(K)):
        others = sum(match(q[v, :, j], q[m, :, k]) for m in (v, u) for k in range(K)) - math.exp(1 / TAU)
        expected -= (weights[v, u] + weights[u, v]) / 4 / K * math.log(match(q[v, :, j], q[u, :, j]) / others)
    assert training.label_loss(q, weights, 0.3).item() == pytest.approx(expected.item())
    assert training.label_loss(q.flip(0, 1, 2), weights.flip(0, 1), 0.3).item() == pytest.approx(expected.item())
    same = one_hot(torch.arange(12) % K).double().expand(2, -1, -1)
    assert training.column_contrast(same)[0, 1] == pytest.approx(math.log(math.exp(1 / TAU) + 2 * K - 2) - 1 / TAU)


def test_gradients_are_right():
    codes, weights = drawn(2, 12, 3).requires_grad_(), drawn(2, 2).softmax(1)
    assert torch.autograd.gradcheck(lambda z: training.alignment_loss(*training.relations(z, 9.0)), codes)
    assert torch.autograd.gradcheck(lambda z: training.label_loss(z.softmax(-1), weights, 1.0), codes)


def test_the_papers_distance_is_the_double_sum_and_cannot_see_a_shuffle():
    codes = drawn(V, N, 5) * torch.tensor([1, 2, 3])[:, None, None]
    expected = (codes[:, None, :, None] - codes[None, :, None, :]).abs().mean((2, 3, 4))
    torch.testing.assert_close(training.view_distances(codes), expected)
    torch.testing.assert_close(
        training.distance_weights(torch.stack([codes[0], codes[0].flip(0)])), codes.new_full((2, 2), 0.5)
    )


def test_neighbours_modularity_and_spectral_clustering_match_other_libraries():
    views, labels = blobs(700, noise=2.0)
    rows = np.hstack(views)
    found = graph.nearest(graph.unit_rows(rows), 10)
    np.testing.assert_array_equal(found, NearestNeighbors(n_neighbors=10, metric="cosine").fit(rows).kneighbors()[1])
    links, parts = graph.graph_of(found), [np.flatnonzero(labels == k) for k in range(3)]
    assert graph.modularity(links, labels) == pytest.approx(nx.community.modularity(nx.Graph(links), parts))
    theirs = SpectralClustering(3, affinity="precomputed", random_state=0).fit_predict(links)
    assert scores(theirs, graph.spectral_clustering(rows, 3, 0, 10))["acc"] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_accuracy_is_the_best_of_all_matchings(seed):
    labels, clusters = np.random.default_rng(seed).integers(5, size=(2, 40))
    best = max((np.array(order)[clusters] == labels).mean() for order in permutations(range(5)))
    assert scores(labels, clusters)["acc"] == pytest.approx(best)
    assert scores(labels, np.arange(40))["purity"] == 1


def test_counts_become_tfidf_and_measurements_z_scores():
    counts = np.random.default_rng(0).poisson(0.15, (60, 80)).astype(float)
    expected = TfidfTransformer().fit_transform(np.log1p(counts)).toarray()
    expected = (expected - expected.mean(0)) / np.sqrt(expected.var(0).sum())
    for view in (counts, sparse.csr_array(counts)):
        np.testing.assert_allclose(Scaling.fit(view, "").apply(view), expected, atol=1e-5)

    view = np.array([[1e9, 5, -1], [1e9 + 2, 5, np.nan], [1e9 + 4, 5, 3]])
    prepared = Scaling.fit(view, "").apply(view) * np.sqrt(2)
    np.testing.assert_allclose(prepared, [[-(1.5**0.5), -1], [0, 0], [1.5**0.5, 1]], atol=1e-6)
    amounts = np.array([[1.0], [4], [9]])
    np.testing.assert_allclose(Scaling.fit(amounts, "").apply(amounts)[:, 0], prepared[:, 0], atol=1e-6)


def test_refining_puts_stray_rows_back():
    views, labels = blobs(90)
    links, strayed = graph.graph_of(graph.nearest(graph.unit_rows(views[1]), 10)), labels.copy()
    strayed[:6] = (strayed[:6] + 1) % 3
    np.testing.assert_array_equal(graph.refine(links, strayed, np.random.default_rng(0)), labels)
