import numpy as np
import pytest
from helpers import QUICK, labels_of, mixed_table
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold, cross_val_score

from tabgrove import (
    AutoRegressor,
    InputError,
    NODEClassifier,
    NODERanker,
    NODERegressor,
    OptunaSearch,
)
from tabgrove.estimator import registry
from tabgrove.estimator.loading import estimator_for, family_named
from tabgrove.fitting.rows import RowArguments
from tabgrove.settings import check_settings
from tabgrove.tune.folds import Folds

X, SIGNAL = mixed_table()
WEAK = QUICK | {"n_trees": 1, "max_epochs": 0, "n_bags": 1}
COMMON = {"space": {"n_trees": (1, 30, "log"), "depth": [1, 3]}, "random_state": 0, "verbose": 0}


def test_the_search_beats_its_start_prunes_and_scores_as_scikit_learn_does():
    search = OptunaSearch(NODERegressor(**WEAK), n_trials=14, cv=KFold(3), **COMMON).fit(X, SIGNAL)
    assert search.best_score_ > search.trials_["score"][0] / 2
    assert "pruned" in set(search.trials_["state"])
    expected = cross_val_score(
        search.best_estimator_, X, SIGNAL, cv=KFold(3), scoring="neg_root_mean_squared_error"
    )
    assert search.best_score_ == pytest.approx(expected.mean())
    assert search.predict_interval(X).shape == (400, 2)


def test_a_study_resumes_for_the_same_rows_only(tmp_path):
    search = OptunaSearch(NODERegressor(**WEAK), n_trials=3, study=tmp_path / "s", **COMMON)
    first = search.fit(X, SIGNAL).trials_
    resumed = clone(search).set_params(n_trials=5).fit(X.copy(), SIGNAL).trials_
    assert len(resumed) == 5
    assert resumed["score"][:3].equals(first["score"])
    assert len(search.fit(X, -SIGNAL).trials_) == 3


def test_it_is_a_classifier_inside_scikit_learn_and_takes_queries():
    search = OptunaSearch(NODEClassifier(**WEAK), n_trials=3, cv=2, **COMMON)
    assert is_classifier(search)
    assert cross_val_score(search, X, labels_of(SIGNAL), scoring="roc_auc", cv=2).min() > 0.9
    ranking = OptunaSearch(NODERanker(**WEAK), n_trials=2, **COMMON).fit(
        X, SIGNAL > 0, qid=X.index // 10
    )
    assert 0.8 < ranking.best_score_ <= 1


def test_a_time_limit_that_is_over_still_gives_a_model():
    search = OptunaSearch(NODERegressor(**WEAK), n_trials=None, time_limit=1e-9, **COMMON)
    assert len(search.fit(X, SIGNAL).trials_) == 1


def test_folds_keep_groups_whole_and_follow_time():
    groups = np.arange(400) // 10
    for train, held_out in Folds.of(
        NODERegressor(), RowArguments(X, SIGNAL, groups=groups), 3
    ).splits:
        assert not set(groups[train]) & set(groups[held_out])
    in_time = Folds.of(NODERegressor(time_column="joined"), RowArguments(X, SIGNAL), 3).splits
    assert all(X["joined"][a].max() < X["joined"][b].min() for a, b in in_time)
    assert np.bincount(np.concatenate([b for _, b in in_time])).max() == 1


@pytest.mark.parametrize("family", sorted(set(registry.FAMILIES) - {"auto"}))
def test_every_familys_space_is_within_its_rules(family):
    for name, span in family_named(family).search_space.items():
        for value in span if isinstance(span, list) else span[:2]:
            check_settings(estimator_for(family, "regression")(**{name: value}))
    assert len(family_named(family).search_space) >= 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": AutoRegressor(), "space": None}, "Tune one family"),
        ({"space": {"trees": [1]}}, "Did you mean n_trees"),
        ({"space": {"depth": (5, 1)}}, "space gives"),
        ({"n_trials": None}, "never end"),
        ({"study": "/absent/folder/s"}, "no journal"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        OptunaSearch(**{"estimator": NODERegressor(**WEAK)} | COMMON | settings).fit(X, SIGNAL)


@pytest.mark.filterwarnings("ignore::tabgrove.InputWarning")
@pytest.mark.parametrize(
    "cells",
    [
        ["$0,200.50", *(f"$1,{200 + i}.50" for i in range(399))],
        ["25/01/2024", *(f"0{1 + i % 9}/02/2024" for i in range(399))],
        ["2,5", *(f"1,{200 + i}" for i in range(399))],
    ],
)
def test_a_cell_that_decides_how_its_column_is_read_decides_it_in_every_fold(cells):
    model, table = NODERegressor(**WEAK), X[["size"]].assign(odd=cells)
    folds = Folds.of(model, RowArguments(table, SIGNAL), 3)
    whole = folds.whole.schema.columns[1]
    for fold in range(3):
        own = folds.read(model, fold)[0].schema.columns[1]
        for way in ("kind", "decimal", "text_format"):
            assert getattr(own, way, None) == getattr(whole, way, None)
    assert np.isfinite(OptunaSearch(model, n_trials=1, **COMMON).fit(table, SIGNAL).best_score_)


def test_a_study_resumes_with_a_scorer_and_a_generator_that_were_made_anew(tmp_path):
    def scores(n_trials):
        own = {"scoring": lambda e, X, y: e.score(X, y), "random_state": np.random.RandomState(0)}
        kept.append(own)  # so that the next ones have other addresses
        search = OptunaSearch(NODERegressor(**WEAK | own), study=tmp_path / "s", **COMMON)
        return search.set_params(n_trials=n_trials).fit(X, SIGNAL).trials_["score"]

    kept = []
    first = scores(3)
    assert scores(1).equals(first)


@pytest.mark.filterwarnings("ignore::tabgrove.InputWarning")
def test_a_fold_reads_a_column_as_the_whole_table_does():
    table = X.assign(price=["$0,200.50", *(f"$1,{i:03}.50" for i in range(399))])
    search = OptunaSearch(NODERegressor(**WEAK), n_trials=2, **COMMON).fit(table, SIGNAL)
    assert search.trials_["score"].notna().all()
