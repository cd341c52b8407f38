"""Generated tables of millions of rows, and two processes against one."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet
from harness import Options, Row, seconds

from tabgrove import load
from tabgrove.runtime import cluster

COMMAND = (sys.executable, "-m", "tabgrove")
ONE_EPOCH = ("--model", "node", "--set", "n_bags=1", "--set", "max_epochs=1")


def write_generated(path: Path, n_rows: int) -> None:
    """28 columns, like Higgs."""
    rng, writer = np.random.default_rng(0), None
    for start in range(0, n_rows, 500_000):
        x = rng.standard_normal((min(500_000, n_rows - start), 28), np.float32)
        y = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2:]).sum(axis=1) / 3 > 0
        part = pa.Table.from_pandas(pd.DataFrame(x).add_prefix("x").assign(y=y))
        writer = writer or pyarrow.parquet.ParquetWriter(path, part.schema, use_dictionary=False)
        writer.write_table(part)
    writer.close()


def measured(*arguments: object) -> Row:
    """A command's time, and the peak of its memory without mapped files."""
    started, peak = time.monotonic(), 0
    process = psutil.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return {"s": time.monotonic() - started, "peak GB": peak / 1e9}


def from_disk(options: Options) -> Iterator[Row]:
    """One NODE epoch on 11 million rows from Parquet and on a tenth in memory, and predicting."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for n_rows, how in ((1_100_000, "--no-stream"), (11_000_000, "--stream")):
            write_generated(data := folder / f"{n_rows}.parquet", n_rows)
            found = measured("fit", data, "--target", "y", *ONE_EPOCH, how, "--out", folder / "m")
            epoch = load(folder / "m").history_.query("stage == 'epoch'")["seconds"].diff().max()
            yield {
                "job": f"fit {how}",
                "rows": n_rows,
                **found,
                "epoch rows/s": (n_rows - 50_000) / epoch,
            }
        for n_rows in (1_100_000, 11_000_000):
            found = measured(
                "predict", folder / "m", folder / f"{n_rows}.parquet", "--out", folder / "p.parquet"
            )
            yield {"job": "predict", "rows": n_rows, **found}


def cascade(options: Options) -> Iterator[Row]:
    """The peak memory of a cascade on a million rows."""
    with tempfile.TemporaryDirectory() as name:
        write_generated(data := Path(name, "t.parquet"), 1_000_000)
        settings = [f"--set={key}={value}" for key, value in options.settings.items()]
        found = measured(
            "fit", data, "--target", "y", "--model", "deep-forest", *settings, "--out", f"{name}/m"
        )
        yield found | {"levels grown": len(load(f"{name}/m").history_)}


def two_processes(options: Options) -> Iterator[Row]:
    """Two Ray workers, and two `torchrun` processes, against one, with a core each."""
    (problem,), found = options.problems(["california"]), []
    for n in (1, 2):
        with cluster.connected("local", n):
            options.estimator(problem.task, n_bags=4, n_trees=2, max_epochs=1).fit(
                problem.X_train, problem.y_train
            )
            model = options.estimator(problem.task, n_bags=4, n_jobs=1)
            found.append(seconds(model.fit, problem.X_train, problem.y_train))
    yield _speed_up("Ray, a fit", *found)
    with tempfile.TemporaryDirectory() as name:
        write_generated(data := Path(name, "t.parquet"), 150_000)
        for batch in (512, 4096):
            found = [_epoch_seconds(data, n, batch) for n in (1, 2)]
            yield _speed_up(f"torchrun, an epoch in batches of {batch}", *found)


def _speed_up(engine: str, one: float, two: float) -> Row:
    return {"engine": engine, "one s": one, "two s": two, "speed-up": one / two}


def _epoch_seconds(data: Path, n_processes: int, batch: int) -> float:
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    settings = ["max_epochs=4", f"batch_size={batch}", f"data_parallel={n_processes > 1}"]
    fit = ["fit", data, "--target=y", *ONE_EPOCH, *(f"--set={each}" for each in settings)]
    subprocess.run(
        [*torchrun, f"--nproc-per-node={n_processes}", "-m", "tabgrove", *fit, f"--out={data}.m"],
        check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"},
    )  # fmt: skip
    return load(f"{data}.m").history_.query("stage == 'epoch'")["seconds"].diff().median()
