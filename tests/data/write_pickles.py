"""Write the pickles that later releases must still open: python tests/data/write_pickles.py FOLDER

Run it on a release. Its models are those of `write_models.py`, and those without a model file.
"""

import gzip
import json
import pickle
import sys
from pathlib import Path

import numpy as np
from sklearn.dummy import DummyRegressor
from write_models import FOREST, MODELS, NODE, SIGNAL, TABNET, X

import tabgrove
from tabgrove.compat.deepforest import CascadeForestClassifier
from tabgrove.compat.pytorch_tabnet.tab_model import TabNetClassifier

sys.path.insert(0, str(Path(__file__).parents[1]))
from helpers import main_output

ROWS = tabgrove.read_table(Path(__file__).parent / "format-1" / "rows.csv")
NUMBERS = ["size", "member"]
ON_NUMBERS = {
    "scanner": lambda x: tabgrove.MultiGrainedScanner(scan_trees=1).fit(x, SIGNAL > 0),
    "df21": lambda x: CascadeForestClassifier(n_trees=1, max_depth=3).fit(x, SIGNAL > 0),
    "pytorch-tabnet": lambda x: TabNetClassifier(n_d=2, n_a=2).fit(x, SIGNAL > 0, max_epochs=2),
}
ON_TABLES = {name: fit for name, fit in MODELS.items() if name != "mlp-text"} | {
    "mlp": lambda: tabgrove.MLPRegressor(width=4, max_epochs=3, n_bags=1).fit(X, SIGNAL),
    "auto-tab-pet": lambda: tabgrove.AutoRegressor(
        members=[{"family": "tab-pet", "width": 4, "max_epochs": 2}], n_bags=1
    ).fit(X, SIGNAL),
    "own-estimators": lambda: tabgrove.DeepForestRegressor(
        **FOREST, forests=["extra", DummyRegressor()]
    ).fit(X, SIGNAL),
    "tabnet-pretrained": lambda: tabgrove.TabNetRegressor(
        **TABNET, n_bags=1, pretrained=MODELS["tabnet-pretrainer"]()
    ).fit(X, SIGNAL),
    "search": lambda: tabgrove.OptunaSearch(tabgrove.NODERegressor(**NODE), n_trials=1, cv=2).fit(
        X, SIGNAL
    ),
}
del ON_TABLES["deep-forest-intervals"]  # the same as deep-forest-regressor


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    expected = {}
    for name, fit in (ON_TABLES | ON_NUMBERS).items():
        model = fit(X[NUMBERS].to_numpy(float)) if name in ON_NUMBERS else fit()
        rows = ROWS[NUMBERS].to_numpy(float) if name in ON_NUMBERS else ROWS
        predict = model.transform if name == "scanner" else main_output(model)
        expected[name] = np.asarray(predict(rows)).tolist()
        content = pickle.dumps(model)
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(content, mtime=0))
    (folder / "predictions.json").write_text(json.dumps(expected) + "\n")
