"""Every kind of input, target and design, in captured steps that hold Triton's kernels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from gpu_helpers import assert_trains_alike
from helpers import mixed_table

from tabgrove import (
    AutoRegressor,
    NODEClassifier,
    NODERanker,
    NODERegressor,
    Related,
    TabNetRegressor,
)
from tabgrove.auto.portfolio import SCOUT, SEARCHING, Candidate, Portfolio
from tabgrove.node import layers as trees
from tabgrove.tabnet import norms

X, SIGNAL = mixed_table(120)
RNG = np.random.default_rng(0)
BRIEF = {"max_epochs": 2, "batch_size": 40, "random_state": 0, "verbose": 0}
TREES = BRIEF | {"n_trees": 2, "depth": 2}
WORDS = np.where(SIGNAL > 0, "a fine and quick", "a late and broken")
RICH = X.assign(
    review=[f"{words} parcel of {n} things" for n, words in enumerate(WORDS)],
    vector=list(RNG.normal(size=(len(X), 3)) + SIGNAL.to_numpy()[:, None]),
)
ORDERS = pd.DataFrame({"customer": np.repeat(X.index, np.where(SIGNAL > 0, 4, 1))})
COUNTS = RNG.poisson(np.exp(SIGNAL / 2))
CASES = {
    "layers": (NODERegressor, {"n_layers": 3, "extra_outputs": 1}),
    "random start": (NODERegressor, {"init": "random", "n_layers": 2, "choice": "sparsemax"}),
    "text and vectors": (NODERegressor, {"X": RICH, "column_kinds": {"review": "text"}}),
    "crosses": (NODERegressor, {"category_crosses": 2}),
    "related": (
        NODERegressor,
        {
            "X": X[["noise"]].reset_index(names="customer"),
            "fitting": {"related": {"orders": Related(ORDERS, on="customer", timeless=True)}},
        },
    ),
    "exposure": (
        NODERegressor,
        {
            "X": X.assign(years=RNG.uniform(0.5, 2, len(X))),
            "y": COUNTS,
            "loss": "tweedie",
            "exposure_column": "years",
        },
    ),
    "quantiles": (NODERegressor, {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}),
    "targets": (NODERegressor, {"y": np.c_[SIGNAL, COUNTS]}),
    "classes": (NODEClassifier, {"y": COUNTS.clip(max=2), "class_weight": "balanced"}),
    "labels": (NODEClassifier, {"y": np.c_[SIGNAL > 0, COUNTS > 1, X["member"]].astype(int)}),
    "ranking": (NODERanker, {"y": COUNTS, "fitting": {"qid": X.index // 10}}),
}


@pytest.fixture
def in_triton(device, replays, monkeypatch):
    for kernel in (trees.ON_GPU, norms.ON_GPU):
        monkeypatch.setattr(kernel, "_checked", set())
    return {"device": device, "fused": False, "fused_gpu": True}


@pytest.mark.parametrize("case", CASES)
def test_node_takes_the_same_steps(case, in_triton, replays):
    kind, settings = CASES[case]
    assert_trains_alike(kind, in_triton, **{"X": X, "y": SIGNAL} | TREES | settings)
    assert trees.ON_GPU._checked
    assert replays


def test_tabnet_takes_the_same_steps(in_triton, replays):
    sizes = {"n_d": 1, "n_a": 1, "n_steps": 1, "n_shared": 0, "number_width": 0}
    assert_trains_alike(TabNetRegressor, in_triton, SIGNAL, X.iloc[:, :3], **sizes, **BRIEF)
    assert norms.ON_GPU._checked
    assert replays


def test_searched_columns_reach_a_network_on_the_gpu(in_triton, replays, monkeypatch):
    sizes = {"n_trees": 2, "depth": 2, "batch_size": 150}
    node = Candidate("node", sizes | {"max_epochs": 1, "fused": False})
    members = [replace(node, name=SCOUT), replace(node, name=SEARCHING, searched="needs them")]
    monkeypatch.setattr(Portfolio, "automatic", lambda *_, **__: Portfolio(members, []))
    debt, income = np.exp(np.random.default_rng(0).normal(size=(2, 1500)))
    table, ratio = pd.DataFrame({"debt": debt, "income": income}), np.log(debt / income)
    del in_triton["fused"]
    blend = AutoRegressor(**in_triton, n_bags=2, n_jobs=1, random_state=0, verbose=0)
    assert len(blend.fit(table, ratio).searched_columns_)
    assert blend.score(table, ratio) > 0.5
    assert replays
