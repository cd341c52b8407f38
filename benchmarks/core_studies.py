"""What further cores bring, on whatever machine this runs."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Options, Row, median_seconds, seconds
from peers import catboost_frame, default_catboost
from protocol import Problem, loss_of

from tabgrove.estimator.internals import family_of
from tabgrove.estimator.supervised import AnyEstimator

THREADS = (1, 2, 4, 8, 16)
BLEND_SECONDS = 30
SAMPLES_PER_SECOND = 200


def by_threads(options: Options) -> Iterator[Row]:
    """Fixed work, and the blend's loss in 30 seconds, on 1, 2, 4, 8 and 16 threads."""
    for problem in options.problems(["california"]):
        for model in ("node", "tabnet", "mlp"):
            times = _fixed_work_seconds(options.of(model), problem)
            yield _row(f"{problem.name}: {model}, 8 bags, 3 epochs, seconds", times)
        peer = default_catboost(problem, options.threads, options.seed)
        peer.fit(catboost_frame(problem.X_train, problem), problem.y_train)
        theirs, losses = loss_of(peer, catboost_frame(problem.X_test, problem), problem), []
        for threads in THREADS:
            blend = options.of("auto").estimator(problem.task, n_jobs=threads)
            blend.set_params(time_limit=BLEND_SECONDS).fit(problem.X_train, problem.y_train)
            losses.append(loss_of(blend, problem.X_test, problem))
        name = f"the blend's loss in {BLEND_SECONDS} s (default CatBoost has {theirs:,.5g})"
        yield _row(f"{problem.name}: {name}", losses)


def lock_share(options: Options) -> Iterator[Row]:
    """The share of a default fit in which Python's lock is held. It needs py-spy."""
    if (spy := shutil.which("py-spy", path=Path(sys.executable).parent)) is None:
        raise SystemExit("This benchmark needs py-spy. Run `pip install py-spy`.")
    for problem in options.problems(["california", "adult", "churn"]):
        row: Row = {"table": problem.name}
        for model in ("node", "mlp", "tabnet", "deep-forest", "tab-pet"):
            estimator = options.of(model).estimator(problem.task)
            if model == "tab-pet":  # its default fit takes minutes, and its epochs are all alike
                estimator.set_params(max_epochs=3)
            with tempfile.TemporaryDirectory() as folder:
                row[f"{model} %"] = 100 * _held_share(spy, estimator, problem, Path(folder))
        yield row


def _fixed_work_seconds(options: Options, problem: Problem) -> list[float]:
    options.warm_up()
    fixed = {"n_bags": 8, "max_epochs": 3, "patience": None}
    models = [options.estimator(problem.task, n_jobs=threads, **fixed) for threads in THREADS]
    return median_seconds(3, *(partial(m.fit, problem.X_train, problem.y_train) for m in models))


def _row(name: str, values: list[float]) -> Row:
    return {"threads": name} | dict(zip(map(str, THREADS), values, strict=True))


def _held_share(spy: str, estimator: AnyEstimator, problem: Problem, folder: Path) -> float:
    """Count the samples in which some thread holds the lock, against those that were due."""
    family_of(estimator).warm_up()
    stacks = folder / "stacks"
    flags = f"--gil --nonblocking --format raw --rate {SAMPLES_PER_SECOND} --pid {os.getpid()}"
    command = [spy, "record", *flags.split(), "--output", stacks]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()  # it has begun
        took = seconds(estimator.fit, problem.X_train, problem.y_train)
        process.send_signal(signal.SIGINT)
        process.communicate()
    n_held = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    return n_held / (took * SAMPLES_PER_SECOND)
