"""AutoGluon's side of the wide suite. It runs in an environment of its own:

    pip install torch pyarrow "autogluon.tabular[lightgbm,catboost,xgboost]==1.6.*"
    python benchmarks/autogluon_side.py FOLDER PRESET [TABLE ...]

Each result is added to `wide_peers.json`, and a table that is already there is skipped.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor
from protocol import Problem, load_problem, loss_of, table_names
from records import record_peer, recorded_peers

SECONDS, CORES = 60, 2


class AsEstimator:
    """The part of scikit-learn's interface that `loss_of` uses."""

    def __init__(self, predictor: TabularPredictor) -> None:
        self.predict = lambda X: predictor.predict(X).to_numpy()
        self.predict_proba = lambda X: predictor.predict_proba(X)[self.classes_].to_numpy()
        self.classes_ = predictor.class_labels


def measure(problem: Problem, preset: str) -> dict[str, float]:
    metric = "log_loss" if problem.has_classes else "root_mean_squared_error"
    rows = pd.concat([problem.X_train, problem.y_train], axis=1)
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor(
            problem.y_train.name, problem.task, metric, folder, verbosity=0
        )
        started = time.perf_counter()
        predictor.fit(
            rows,
            time_limit=SECONDS,
            presets=preset,
            dynamic_stacking=False,
            num_stack_levels=0,
            num_cpus=CORES,
        )
        took = time.perf_counter() - started
        return {"loss": loss_of(AsEstimator(predictor), problem.X_test, problem), "seconds": took}


if __name__ == "__main__":
    data, preset = Path(sys.argv[1]), sys.argv[2]
    for name in sys.argv[3:] or table_names(data):
        if (peer := f"autogluon-{preset}") not in recorded_peers().get(name, {}):
            try:
                record_peer(name, peer, found := measure(load_problem(data, name), preset))
                print(name, found, flush=True)
            except RuntimeError as error:  # no model was finished in time, so try another preset
                print(name, error, flush=True)
