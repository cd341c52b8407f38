import numpy as np
import pandas as pd
import pytest
from causal_peers import plain_notears, random_dag, sample_from
from helpers import mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import laplacian
from sklearn.metrics import mutual_info_score

from tabgrove import InputError
from tabgrove.datasets import make_grouped
from tabgrove.tabpet import ColumnGraph, column_graph, effective_rank, graph_encodings
from tabgrove.tabpet.graphs import METHODS

X, _ = mixed_table()


def cliques(*sizes):
    groups = np.repeat(range(len(sizes)), sizes)
    return 1.0 * (groups[:, None] == groups) - np.eye(len(groups))


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_correlations_are_pandas(method):
    table = np.exp(make_grouped(3, 300, n_columns=6, random_state=0).X).round(1)
    expected = table.corr(method).abs() - np.eye(6)
    assert_allclose(column_graph(table, method).to_frame(), expected, atol=1e-6)


def test_chow_liu_finds_a_tree_of_dependencies_that_have_no_correlation():
    rng, parents = np.random.default_rng(0), [0, 0, 1, 1, 2]
    table = [rng.integers(-4, 5, 3000)]
    for parent in parents:
        table.append((2 * np.abs(table[parent]) - 4 + rng.integers(-1, 2, 3000)).clip(-4, 4))
    table[1] = rng.permutation(9)[table[1]]
    weights = column_graph(np.transpose(table), "chow-liu").weights
    assert set(zip(*np.nonzero(np.tril(weights)), strict=True)) == set(enumerate(parents, 1))
    assert weights[0, 1] == pytest.approx(mutual_info_score(table[0], table[1]))


def test_lingam_finds_the_edges_their_directions_and_their_strengths():
    truth = random_dag(10, 12, seed=0)
    x = sample_from(truth, 4000, seed=0)
    expected = np.abs(truth) * x.std(axis=0)[:, None] / x.std(axis=0)
    assert_allclose(column_graph(x, "lingam").weights, expected, atol=0.06)


def test_notears_finds_the_skeleton_and_what_plain_lbfgs_finds():
    truth = random_dag(10, 7, seed=1)
    x = sample_from(truth, 2000, seed=0)
    found = column_graph(x, "notears").weights
    assert not np.linalg.matrix_power(found, 10).any()
    assert not found[truth + truth.T == 0].any()
    assert np.count_nonzero(found) >= 6
    expected = np.abs(plain_notears((x - x.mean(axis=0)) / x.std(axis=0)))
    assert_allclose(found + found.T, expected + expected.T, atol=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_awkward_tables_give_finite_graphs_and_encodings(method):
    ids = [f"id {i % 150}" for i in range(400)]
    table = X.assign(flat=1, empty=np.nan, twin=2 * X["size"], ids=ids, huge=X["size"] * 1e200)
    for part in (table, table[:3], table[["size"]], table[["size", "noise"]], table[["flat"]]):
        graph = column_graph(part, method)
        encodings = graph_encodings(graph)
        assert list(encodings.index) == list(part)
        assert np.isfinite(encodings).all(axis=None)
        assert 0 <= graph.entropy <= 1
        assert not encodings.filter(["flat", "empty"], axis=0).any(axis=None)


def test_entropy_runs_from_pairs_to_a_complete_graph():
    entropies = [ColumnGraph.given(cliques(*s)).entropy for s in ([2, 2, 2], [3, 3], [6])]
    assert_allclose(entropies, [0, np.log(2) / np.log(5), 1])


@given(seed=st.integers(0, 999), n=st.integers(5, 12), normalised=st.booleans())
def test_encodings_are_the_outer_eigenvectors_in_any_order_of_the_nodes(seed, n, normalised):
    rng, kind = np.random.default_rng(seed), "normalised" if normalised else "combinatorial"
    weights, order = rng.random((n, n)), rng.permutation(n)
    found = graph_encodings(weights, 2, laplacian=kind).to_numpy()
    vectors = np.linalg.eigh(laplacian(weights + weights.T, normed=normalised))[1][
        :, [1, 2, -2, -1]
    ]
    assert_allclose(np.abs(np.corrcoef(found.T, vectors.T).diagonal(4)), 1, atol=1e-4)
    assert_allclose([found.mean(axis=0), found.std(axis=0)], [[0] * 4, [1] * 4], atol=1e-9)
    shuffled = graph_encodings(weights[np.ix_(order, order)], 2, laplacian=kind)
    assert_allclose(shuffled, found[order], atol=1e-6)


@pytest.mark.parametrize(("n_groups", "k"), [(1, 2), (4, 3), (7, 6), (14, 10)])
def test_automatic_k_counts_the_components_which_share_their_low_encodings(n_groups, k):
    found = graph_encodings(cliques(*[5] * n_groups)).to_numpy()
    assert found.shape[1] == 2 * k
    if n_groups > 1:
        assert np.ptp(found[:, :k].reshape(n_groups, 5, k), axis=1).max() < 1e-4


def test_a_category_gets_the_mean_of_its_levels():
    graph = column_graph(X)
    of_nodes = graph_encodings(graph.to_frame(), 3)
    levels = ["colour=blue", "colour=green", "colour=red"]
    assert_allclose(graph_encodings(graph, 3).loc["colour"], of_nodes.loc[levels].mean())


def test_the_grouped_generator_has_its_groups_in_its_graph():
    data = make_grouped(5, random_state=0)
    assert_array_equal(
        column_graph(data.X).weights > 0.3, (data.groups[:, None] == data.groups) > np.eye(30)
    )
    assert_array_equal(data.X.corrwith(pd.Series(data.y)).abs() > 0.3, data.groups == 0)


def test_effective_rank_counts_equal_directions():
    assert effective_rank(np.eye(9)[:, :4]) == pytest.approx(4)
    assert effective_rank(np.ones((9, 4))) == pytest.approx(1)


def test_a_causal_graph_of_too_many_nodes_is_refused_at_once():
    with pytest.raises(InputError, match="Use graph='spearman'"):
        column_graph(np.eye(300), "notears")
