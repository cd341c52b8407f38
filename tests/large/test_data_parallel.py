import subprocess
import sys

import numpy as np
import pytest
from helpers import MLP, NETWORK_REGRESSORS, child_environment, mixed_table
from numpy.testing import assert_allclose, assert_array_equal

from tabgrove import InputError, MLPRegressor

X, SIGNAL = mixed_table(512)
EXACT = MLP | {"n_bags": 1, "validation": None, "max_epochs": 3}
SCRIPT = f"""
import os, numpy as np
from helpers import NETWORK_REGRESSORS, MLPRegressor, mixed_table
X, y = mixed_table(512)
short = dict(n_bags=1, random_state=int(os.environ["RANK"]), max_epochs=12)  # they must agree
models = [kind(**given | short) for kind, given in NETWORK_REGRESSORS]
models += [MLPRegressor(max_epochs=10**6, patience=None, time_limit=0.5), MLPRegressor(**{EXACT})]
found = [model.set_params(data_parallel=True, verbose=0).fit(X, y).predict(X) for model in models]
np.save(os.environ["RANK"], found)
"""


def test_two_processes_train_one_network_as_one_would_on_double_batches(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", "script.py"],
        cwd=tmp_path,
        env=child_environment(),
        check=True,
        timeout=300,
    )
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    assert np.corrcoef(first[: len(NETWORK_REGRESSORS)], SIGNAL)[-1].min() > 0.9
    assert_array_equal(first[[0, 2, 3, 4, 5]], second[[0, 2, 3, 4, 5]])  # TabNet's norms differ
    alone = MLPRegressor(**EXACT | {"batch_size": 2 * MLP["batch_size"]}).fit(X, SIGNAL)
    assert_allclose(first[-1], alone.predict(X), atol=1e-3)


def test_without_torchrun_the_error_says_how():
    with pytest.raises(InputError, match="torchrun --standalone"):
        MLPRegressor(data_parallel=True).fit(X, SIGNAL)
