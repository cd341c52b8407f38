"""One cascade fit in a fresh process, by DF21 or by tabgrove's layer for it.

It runs under DF21's Python 3.9 too: python df21_side.py MODULE ARRAYS.npz THREADS SEED LAYERS
"""

import json
import sys
import time
from importlib import import_module

import numpy as np
from memory import peak_growth_mb


def main(module: str, path: str, threads: str, seed: str, layers: str) -> None:
    library, data = import_module(module), dict(np.load(path))
    classifies = data["y"].dtype.kind == "i"
    kind = library.CascadeForestClassifier if classifies else library.CascadeForestRegressor
    options = {"n_jobs": int(threads), "random_state": int(seed), "verbose": 0}
    kind(max_layers=2, **options).fit(data["X"][::100], data["y"][::100])  # one-off work
    model, started = kind(max_layers=int(layers), **options), time.perf_counter()
    growth = peak_growth_mb(lambda: model.fit(data["X"], data["y"]))
    took, found = time.perf_counter() - started, model.predict(data["X_test"]).ravel()
    score = np.mean(found == data["y_test"])
    if not classifies:
        score = np.sqrt(np.mean((found - data["y_test"]) ** 2))
    print(json.dumps({"s": took, "MB": growth, "score": score, "layers": model.n_layers_}))


if __name__ == "__main__":
    main(*sys.argv[1:])
