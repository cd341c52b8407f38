from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import TABPET, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from tabgrove import InputError, TabPETClassifier, TabPETRegressor, load
from tabgrove.fitting.jobs import BagJob
from tabgrove.runtime import memory
from tabgrove.tabpet import column_graph, graph_encodings, positions
from tabgrove.tabpet.design import BACKBONES
from tabgrove.tabpet.spectral import automatic_k
from tabgrove.targets.samples import Sample

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
ONE = TABPET | {"n_bags": 1, "n_blocks": 2}
UNTRAINED = ONE | {"max_epochs": 0, "validation": None}


@pytest.mark.parametrize("backbone", BACKBONES)
def test_each_backbone_learns_saves_and_judges_each_row_alone(backbone, tmp_path):
    model = TabPETRegressor(**ONE, backbone=backbone).fit(X, SIGNAL)
    assert model.score(X_NEW, SIGNAL_NEW) > 0.85
    together = model.predict(X_NEW)
    assert_allclose(model.predict(X_NEW[::-1])[::-1], together, atol=1e-5)
    assert_allclose(model.predict(X_NEW[77:78]), together[77], atol=1e-5)
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_array_equal(loaded.predict(X_NEW), together)
    assert_frame_equal(loaded.graph_.to_frame(), model.graph_.to_frame())
    assert_frame_equal(loaded.encodings_, model.encodings_)

    maps = model.attention_maps(X_NEW[:5], block=0)
    assert set(maps.tokens) == ({"colour", "town"} if backbone == "tabtransformer" else {"CLS", *X})
    assert_allclose(maps.weights.sum(axis=3), np.ones((5, 2, len(maps.tokens))), atol=1e-5)
    assert 1 < model.effective_rank(X_NEW) < model.embed(X_NEW).shape[1]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("column", ["size", "colour"])
def test_each_backbone_learns_from_numbers_alone_and_categories_alone(backbone, column):
    y = X["size"] > 0 if column == "size" else X["colour"] == "red"
    assert (
        TabPETClassifier(**ONE, backbone=backbone).fit(X[[column]], y).score(X[[column]], y) > 0.93
    )


def test_cls_attends_to_the_columns_that_matter():
    maps = TabPETRegressor(**ONE | {"n_blocks": 1}).fit(X, SIGNAL).attention_maps(X_NEW)
    assert maps.queries == ["CLS"]
    shares = pd.Series(maps.weights.mean(axis=(0, 1, 2)), maps.tokens)
    assert set(shares.drop("CLS").nlargest(2).index) == {"size", "colour"}


def test_the_network_gets_the_graphs_encodings_times_alpha():
    model = TabPETRegressor(**UNTRAINED, graph="pearson", k=3, alpha=2).fit(X, SIGNAL)
    expected = graph_encodings(column_graph(X, "pearson"), 3)
    assert_allclose(model.encodings_, expected)
    assert_allclose(model._bag(0).design.encodings, 2 * expected, rtol=1e-6)
    assert (model.k_, model.alpha_) == (3, 2)


def test_the_controls_keep_the_width_and_only_learned_encodings_move():
    fits = {
        encoding: TabPETRegressor(**ONE | {"max_epochs": 1}, encoding=encoding).fit(X, SIGNAL)
        for encoding in ("graph", "random", "learned", None)
    }
    assert {fit.embed(X).shape[1] for fit in fits.values()} == {TABPET["width"]}
    graph, random = fits["graph"].encodings_, fits["random"].encodings_
    assert_allclose([random.mean(), random.std()], [graph.mean(), graph.std()], atol=1e-9)
    assert not np.allclose(random, graph)
    assert (fits[None].k_, fits[None].graph_) == (0, None)
    trained = [name for name, fit in fits.items() if "tokens.encodings" in fit._bag(0).arrays]
    assert trained == ["learned"]


def test_a_users_graph_is_matched_by_name():
    names = ["town", "size", "noise"]
    given = pd.DataFrame([[0, 1, 0], [1, 0, 2], [0, 2, 0]], names, names)
    model = TabPETRegressor(**UNTRAINED, graph=given).fit(X, SIGNAL)
    assert_allclose(model.encodings_.loc[names], graph_encodings(given), atol=1e-6)
    assert not model.encodings_.drop(names).any(axis=None)


def test_halving_gives_the_best_alpha_the_most_epochs(monkeypatch):
    monkeypatch.setattr(positions, "predict_raw", lambda members, *_: members[0])
    rows = Sample(None, np.arange(3), None, None)
    pilot = BagJob(None, rows, rows, lambda member: member[1] - abs(member[0] - 2.2) / 100, 0)

    def fit(alpha, job):
        return alpha, job.effort["epochs"] + (job.previous[1] if job.previous else 0)

    best, scores = positions.choose_alpha(fit, pilot, 1)
    assert best == 2
    assert list(scores) == [0, 0.05, 0.1, 0.2, 0.5, 0.7, 1, 2, 5, 10]
    assert np.round(list(scores.values())).tolist() == [1, 1, 1, 1, 3, 3, 6, 6, 1, 1]


def test_an_automatic_alpha_trains_the_model_that_its_value_would():
    model = TabPETRegressor(**TABPET | {"max_epochs": 3}, alpha="auto").fit(X, SIGNAL)
    assert len(model.alpha_scores_) == 10
    fixed = TabPETRegressor(**TABPET | {"max_epochs": 3}, alpha=model.alpha_).fit(X, SIGNAL)
    assert_array_equal(model.predict(X_NEW), fixed.predict(X_NEW))


def test_a_wide_table_gets_cheap_attention_or_an_early_refusal(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=2**28))
    x = np.random.default_rng(0).normal(size=(200, 600))
    model = TabPETRegressor(max_epochs=1, n_bags=1, max_columns=None, verbose=0).fit(x, x[:, 0])
    assert (model.n_blocks_, model.batch_size_) == (1, 32)
    with pytest.raises(InputError, match="Lower batch_size, width or n_blocks"):
        model.set_params(n_blocks=3, batch_size=256, encoding=None).fit(x, x[:, 0])


def test_the_papers_preset_balances_the_classes():
    y = np.arange(400) % 10 == 0
    model = TabPETClassifier.from_preset("paper", width=16, alpha=1, max_epochs=0, verbose=0)
    chances = model.set_params(random_state=0).fit(X, y).predict_proba(X)
    assert chances[:, 1].mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 15}, "multiple of n_heads"),
        ({"width": 4, "k": 2}, "k=2 leaves nothing"),
        ({"graph": np.ones((3, 3))}, "7 by 7"),
        ({"graph": pd.DataFrame({"sise": [1]}, ["size"])}, "names 'sise'"),
        ({"graph": column_graph(X[["size"]])}, "other columns"),
        ({"alpha": "auto", "validation": None}, "needs held-out rows"),
        ({"backbone": "bert"}, "backbone must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        TabPETRegressor(**TABPET | settings).fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("backbone", "sizes"),
    [
        ("ft-transformer", (192, 3, 8, 32)),
        ("saint", (32, 1, 4, 256)),
        ("tabtransformer", (32, 6, 8, 32)),
    ],
)
def test_the_preset_follows_its_backbone(backbone, sizes):
    model = TabPETRegressor.from_preset("paper", backbone=backbone, dropout=0.3)
    assert (model.width, model.n_blocks, model.n_heads, model.batch_size) == sizes
    assert (model.scaling, model.dropout) == ("standard", 0.3)


def test_a_full_search_scores_each_alpha_as_its_own_fit_would():
    seen, settings = [], TABPET | {"n_bags": 1, "max_epochs": 2}
    model = TabPETRegressor(**settings, alpha="auto", alpha_search="full", callbacks=[seen.append])
    scores = model.fit(X, SIGNAL).alpha_scores_
    assert list(scores) == [0.05, 0.1, 0.2, 0.5, 0.7, 1, 2, 5, 10]
    assert model.alpha_ == max(scores, key=scores.get)
    alone = TabPETRegressor(**settings, alpha=5).fit(X, SIGNAL)
    assert scores[5] == pytest.approx(alone.history_["val_score"].max(), rel=1e-4)
    assert [report.epoch for report in seen] == [1, 2]  # the search itself is not watched


@pytest.mark.parametrize(("gap", "counts"), [(0.35, (3, 4)), (0.6, (3, 3))])
def test_the_papers_k_stops_only_at_a_gap_of_a_half(gap, counts, monkeypatch):
    values = np.array([0, 0.01, 0.02, 0.03, 0.03 + gap, 1.1])
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda _: values)
    assert tuple(automatic_k(np.ones((6, 6)), rule) for rule in ("auto", "paper")) == counts
