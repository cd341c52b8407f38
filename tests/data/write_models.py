"""Write the model files that later releases must still open: python tests/data/write_models.py

Files that exist are left alone. Their rows are generated, and belong to no one.
"""

import json
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from tabgrove import (
    AutoClassifier,
    AutoRegressor,
    BoostedTreesClassifier,
    DeepForestClassifier,
    DeepForestRegressor,
    LinearClassifier,
    LinearRegressor,
    MLPRegressor,
    NODEClassifier,
    NODERanker,
    NODERegressor,
    Related,
    TabNetClassifier,
    TabNetPretrainer,
    TabNetRegressor,
    TabPETClassifier,
    TabPETRegressor,
    read_table,
)
from tabgrove.auto.column_search import ColumnSearch
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.datasets import make_shop
from tabgrove.inputs.formulas import OVER, Formula
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.storage.modelfile import FORMAT_VERSION

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import main_output, mixed_table

X, SIGNAL = mixed_table(200)
GRADES, CLASSES = pd.qcut(SIGNAL, 3, labels=False), pd.qcut(SIGNAL, 3, labels=list("abc"))
NODE = {"n_trees": 4, "depth": 3, "max_epochs": 3, "n_bags": 2, "random_state": 0, "verbose": 0}
FOREST = {"n_trees": 1, "n_folds": 2, "max_depth": 4, "random_state": 0, "verbose": 0}
DAILY = X.assign(joined=pd.date_range("2019-10-01", periods=len(X)))
NOT_SCANNED = dict.fromkeys(["colour", "town", "joined"], "ignore")
TABNET = {"n_d": 3, "n_a": 2, "number_width": 1, "max_epochs": 3, "random_state": 0, "verbose": 0}
TABPET = {"width": 4, "n_heads": 2, "max_epochs": 3, "n_bags": 1, "random_state": 0, "verbose": 0}
MLP = {
    "width": 4,
    "n_layers": 2,
    "number_width": 1,
    "max_epochs": 9,
    "random_state": 0,
    "verbose": 0,
}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MEMBERS = [
    {"family": "node", "n_trees": 4, "depth": 3},
    {"family": "deep-forest", **FOREST},
    {"family": "mlp", **MLP},
]


def _with_searched_columns():
    """So few rows would give the search nothing to find, so it is told what to take."""
    found = SearchedColumns((Formula(0, OVER, 1),), ((1, 2),), (0.0,) * 20)
    first = [Candidate("node", NODE | {"n_bags": 1}, name="node")]
    with (
        patch.object(Portfolio, "automatic", return_value=Portfolio(first, [])),
        patch.object(ColumnSearch, "columns_for", return_value=[found]),
    ):
        return AutoRegressor(n_bags=1, nested=False, random_state=0).fit(X, SIGNAL)


def _with_related_tables():
    shop = make_shop(100, random_state=0)
    related = {
        "customers": Related(shop["customers"], "customer"),
        "orders": Related(shop["orders"], "customer", "ordered"),
        "products": Related(shop["products"], "product", via="orders"),
    }
    X, y = shop["months"].drop(columns="orders_again"), shop["months"]["orders_again"]
    model = LinearClassifier(n_bags=1, time_column="month", column_kinds={"customer": "ignore"})
    return model.fit(X, y, related=related), shop


def write_related(folder):
    """This model needs tables of its own, so it has a folder."""
    model, shop = _with_related_tables()
    folder.mkdir()
    model.save(folder / "model.tabgrove")
    rows = shop["next"][:8]
    shop = shop | {"next": rows}
    for name in ("customers", "orders", "next"):
        shop[name] = shop[name][shop[name]["customer"].isin(rows["customer"])]
    for name in ("customers", "orders", "products", "next"):
        shop[name].to_csv(folder / f"{name}.csv", index=False)
    (folder / "model.json").write_text(json.dumps(model.predict_proba(rows).tolist()) + "\n")


def write_encoded(folder):
    """This model has a column of vectors, and texts that a pretrained encoder reads."""
    notes = np.where(SIGNAL > 0, "it came early and works in ", "it came late and broke in ")
    vectors = X[["size", "noise"]].fillna(0).to_numpy().tolist()
    rows = pd.DataFrame({"note": notes + X["town"].astype(str).fillna("town"), "vector": vectors})
    model = LinearRegressor(n_bags=1, text_model=ENCODER, column_kinds={"note": "text"})
    folder.mkdir()
    model.fit(rows, SIGNAL).save(folder / "model.tabgrove")
    kept = {"rows": rows[:8].to_dict("list"), "predictions": model.predict(rows[:8]).tolist()}
    (folder / "model.json").write_text(json.dumps(kept) + "\n")


MODELS = {
    "auto-classifier": lambda: AutoClassifier(members=MEMBERS, n_bags=1, random_state=0).fit(
        X, CLASSES
    ),
    "auto-trend-and-crosses": lambda: AutoRegressor(
        members=[{"family": "linear", "category_crosses": 2}, MEMBERS[0] | {"category_crosses": 2}],
        n_bags=1,
        random_state=0,
    ).fit(X, SIGNAL + X["size"] * (X["count"].fillna(0) % 2)),
    "auto-pruned": lambda: AutoRegressor(members=MEMBERS, n_bags=3, random_state=0).fit(X, SIGNAL),
    "auto-searched": _with_searched_columns,
    "auto-repeats": lambda: AutoRegressor(
        members=["linear"], n_bags=1, nested=False, random_state=0
    ).fit(pd.concat([mixed_table(12, seed=1)[0], X[:30]] * 4), np.tile(SIGNAL[:42], 4)),
    "trees-budget": lambda: BoostedTreesClassifier(
        n_trees=6, n_bags=2, threshold={"alert_rate": 0.2}, random_state=0
    ).fit(X, SIGNAL > 1),
    "trees-classifier": lambda: BoostedTreesClassifier(n_trees=6, n_bags=1, random_state=0).fit(
        X, CLASSES
    ),
    "auto-compact": lambda: AutoClassifier(
        members=["linear"], n_bags=2, compact=True, random_state=0
    ).fit(X, SIGNAL + X["noise"].fillna(0) > 0),
    "node-additive": lambda: NODERegressor(**NODE, max_interaction=2, n_interactions=1).fit(
        X, SIGNAL
    ),
    "node-quantiles": lambda: NODERegressor(**NODE, loss="quantile", quantile=[0.1, 0.9]).fit(
        X, SIGNAL
    ),
    "linear-tweedie": lambda: LinearRegressor(n_bags=1, loss="tweedie").fit(X, SIGNAL.clip(0)),
    "linear-forecast": lambda: LinearRegressor(n_bags=1, time_column="joined").fit(
        X.dropna(subset="joined"), SIGNAL[X["joined"].notna()]
    ),
    "linear-wandering": lambda: LinearRegressor(n_bags=1, time_column="joined").fit(
        DAILY, SIGNAL + SIGNAL.cumsum()
    ),
    "linear-refitted": lambda: LinearClassifier(n_bags=1, time_column="joined").fit(X, CLASSES),
    "linear-bands": lambda: LinearClassifier(n_bags=1).fit(X, pd.qcut(SIGNAL, 3)),
    "linear-classifier": lambda: LinearClassifier(n_bags=1, category_crosses=3).fit(X, CLASSES),
    "mlp-text": lambda: MLPRegressor(**MLP, n_bags=1, column_kinds={"town": "text"}).fit(X, SIGNAL),
    "node-threshold": lambda: NODEClassifier(**NODE, threshold="f1").fit(X, SIGNAL > 1),
    "deep-forest-intervals": lambda: DeepForestRegressor(**FOREST).fit(X, SIGNAL),
    "tab-pet-ft-transformer": lambda: TabPETClassifier(**TABPET).fit(X, CLASSES),
    "tab-pet-saint": lambda: TabPETRegressor(**TABPET, backbone="saint", encoding="learned").fit(
        X, SIGNAL
    ),
    "tab-pet-tabtransformer": lambda: TabPETClassifier(**TABPET, backbone="tabtransformer").fit(
        X, SIGNAL > 0
    ),
    "tabnet-classifier": lambda: TabNetClassifier(**TABNET, n_bags=1).fit(X, CLASSES),
    "tabnet-regressor": lambda: TabNetRegressor(
        **TABNET | {"number_width": 0}, n_bags=1, mask_type="sparsemax", column_groups=[[0, 1]]
    ).fit(X, SIGNAL),
    "tabnet-pretrainer": lambda: TabNetPretrainer(**TABNET).fit(X),
    "deep-forest-classifier": lambda: DeepForestClassifier(
        **FOREST, screening=True, final_estimator="extra"
    ).fit(X, CLASSES),
    "deep-forest-regressor": lambda: DeepForestRegressor(**FOREST).fit(X, SIGNAL),
    "deep-forest-scanning": lambda: DeepForestClassifier(
        **FOREST, input_shape=(4,), scan_trees=1, column_kinds=NOT_SCANNED
    ).fit(X, SIGNAL > 0),
    "node-classifier": lambda: NODEClassifier(**NODE).fit(X, CLASSES),
    "node-regressor": lambda: NODERegressor(
        **NODE, init="random", n_layers=2, extra_outputs=1, entmax_alpha=1.3
    ).fit(X, SIGNAL),
    "node-ranker": lambda: NODERanker(**NODE, loss="listwise").fit(X, GRADES, qid=X.index // 10),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    if not (folder / "rows.csv").exists():
        mixed_table(12, seed=1)[0].to_csv(folder / "rows.csv", index=False)
    for name, write in (("related", write_related), ("encoded", write_encoded)):
        if not (folder / name).exists():
            write(folder / name)
    for name, fit in MODELS.items():
        if not (path := folder / f"{name}.tabgrove").exists():
            model = fit()
            model.save(path)
            predict = main_output(model)
            predictions = predict(read_table(folder / "rows.csv")).tolist()
            path.with_suffix(".json").write_text(json.dumps(predictions) + "\n")
