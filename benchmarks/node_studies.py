"""NODE's own benchmarks: the fused training step, and what the boosted start gives."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from harness import Options, Row, in_new_process, median_seconds, seconds
from memory import peak_growth_mb
from paper_form import as_in_the_paper
from peers import catboost_frame, default_catboost
from protocol import geometric_mean, loss_of

from tabgrove.neural.torch.entmax import entmax
from tabgrove.neural.torch.optimizers import QHAdam
from tabgrove.node.layers import ObliviousTrees
from tabgrove.runtime.threads import thread_budget

TREES, DEPTH, BATCH, INPUTS = 2048, 6, 512, 54
VARIANTS = {
    "boosted start alone": {"max_epochs": 0},
    "boosted, 1 layer": {},
    "boosted, 3 layers": {"n_layers": 3},
}


def training_step(options: Options) -> Iterator[Row]:
    """Forward, backward and QHAdam for 2,048 trees of depth 6, batch 512, 54 inputs."""
    for threads in sorted({1, options.threads}):
        rows = [in_new_process(_measure_step, form, threads) for form in ("paper", "twin", "fused")]
        for row in rows:
            assert np.isclose(row["first loss"], rows[0]["first loss"], rtol=1e-4)
            yield row | {"times faster": rows[0]["step ms"] / row["step ms"]}


def step_threads(options: Options) -> Iterator[Row]:
    """The fused step on one thread and on --threads, in turns."""
    torch.set_num_threads(1)
    step = _make_step("fused", TREES)

    def on(threads: int) -> None:
        with thread_budget(threads):
            step()

    on(options.threads)
    one, many = median_seconds(40, partial(on, 1), partial(on, options.threads))
    yield {"one thread ms": 1000 * one, "threads ms": 1000 * many, "speed-up": one / many}


def _measure_step(form: str, threads: int) -> Row:
    torch.set_num_threads(1 if form == "fused" else threads)
    with thread_budget(threads):
        _make_step(form, 16)()  # compiles or loads the kernels
        step, losses = _make_step(form, TREES), []
        growth = peak_growth_mb(lambda: losses.extend([step(), step()]))
        (time,) = median_seconds(40 if form == "fused" else 3, step)
    return {
        "form": form,
        "threads": threads,
        "step ms": 1000 * time,
        "peak MB": growth,
        "first loss": losses[0],
    }


def _make_step(form: str, n_trees: int) -> Callable[[], float]:
    """The paper's start: dense selectors and every gate on its slope, the kernels' worst case."""
    torch.manual_seed(0)
    x, y = torch.randn(BATCH, INPUTS), torch.randn(BATCH, 1)
    layer = ObliviousTrees(
        n_inputs=INPUTS, n_trees=n_trees, depth=DEPTH, n_outputs=1, fused=form == "fused"
    )
    with torch.no_grad():
        layer.logits.uniform_()
        layer.leaves.normal_()
        choices = x @ entmax(layer.logits, 1.5, 0)
        layer.thresholds.copy_(choices[0])
        layer.log_temperatures.copy_(((choices - choices[0]).abs().amax(0) / 2).log())
    groups = [{"params": list(layer.parameters()), "lr": 0.001}]
    optimizer = QHAdam(groups, nus=(0.7, 1.0), betas=(0.95, 0.998), fused=form == "fused")

    def step() -> float:
        optimizer.zero_grad()
        out = as_in_the_paper(layer, x) if form == "paper" else layer(x, summed=True) / n_trees
        loss = (out - y).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def ablations(options: Options) -> Iterator[Row]:
    """Loss ratios of one bag before and after training, and with three layers."""
    options.warm_up()
    problems = list(options.problems(["steel-plates", "phoneme", "wine-quality", "churn", "higgs"]))
    peer_losses = []
    for problem in problems:
        peer = default_catboost(problem, options.threads, options.seed)
        peer.fit(catboost_frame(problem.X_train, problem), problem.y_train)
        peer_losses.append(loss_of(peer, catboost_frame(problem.X_test, problem), problem))
    for name, settings in VARIANTS.items():
        ratios, time = {}, 0.0
        for problem, peer_loss in zip(problems, peer_losses, strict=True):
            model = options.estimator(problem.task, n_bags=1, **settings)
            time += seconds(model.fit, problem.X_train, problem.y_train)
            ratios[problem.name] = loss_of(model, problem.X_test, problem) / peer_loss
        yield {"variant": name, **ratios, "mean": geometric_mean([*ratios.values()]), "fit s": time}


def deep_in_a_minute(options: Options) -> Iterator[Row]:
    """Three layers against the default NODE, each with a limit of 60 seconds."""
    for problem in options.problems(["wide/protein", "covertype"]):
        row: Row = {"table": problem.name}
        for name, settings in {"default": {}, "deep": {"n_layers": 3}}.items():
            model = options.estimator(problem.task, time_limit=60, **settings)
            model.fit(problem.X_train, problem.y_train)
            row[name] = loss_of(model, problem.X_test, problem)
            row[f"{name}, bags"] = model.n_bags_
        yield row | {"ratio": row["deep"] / row["default"]}
