"""Tab-PET's speed: an epoch beside rtdl's, the graphs beside their peers, and choosing alpha."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from causal_peers import plain_notears, random_dag, sample_from
from harness import Options, Row, seconds
from protocol import Problem
from tabnet_studies import encoded
from threadpoolctl import threadpool_limits

from tabgrove.arrays import Floats
from tabgrove.datasets import make_grouped
from tabgrove.runtime.threads import thread_budget
from tabgrove.tabpet import column_graph, graph_encodings

# Width, blocks, heads, batch, and the rows of an epoch.
SIZES = {"default": (32, 2, 4, 128, 4096), "paper": (192, 3, 8, 32, 640)}
_LINGAM = """
import sys, time, numpy, lingam
x, started = numpy.load(sys.argv[1]), time.perf_counter()
found = lingam.DirectLiNGAM().fit(x).adjacency_matrix_.T
print(time.perf_counter() - started)
numpy.save(sys.argv[1], found)
"""


def epoch(options: Options) -> Iterator[Row]:
    """FT-Transformer beside rtdl_revisiting_models, with the paper's dropout and no encodings."""
    options.warm_up()
    for whole in options.problems(["churn", "higgs"]):
        for name, (width, n_blocks, n_heads, batch_size, n_rows) in SIZES.items():
            problem = replace(whole, X_train=whole.X_train[:n_rows], y_train=whole.y_train[:n_rows])
            model = options.estimator(
                problem.task, width=width, n_blocks=n_blocks, n_heads=n_heads, encoding=None,
                number_embedding="linear", attention_dropout=0.2, dropout=0.1, averaging=None,
                batch_size=batch_size, max_epochs=3, validation=None, n_bags=1, learning_rate=1e-4,
            ).fit(problem.X_train, problem.y_train)  # fmt: skip
            ours = model.history_["seconds"].diff().median()
            theirs = _their_epoch(problem, model, options.threads)
            yield {
                "table": problem.name,
                "size": name,
                "epoch s": ours,
                "their epoch s": theirs,
                "ratio": theirs / ours,
            }


def _their_epoch(problem: Problem, like: Any, threads: int) -> float:
    from rtdl_revisiting_models import FTTransformer

    torch.set_num_threads(threads)
    x, _, categories = encoded(problem)
    numbers = torch.tensor(np.delete(x, categories["cat_idxs"], axis=1))
    codes = torch.tensor(x[:, categories["cat_idxs"]]).long()
    y = torch.tensor(np.unique(problem.y_train, return_inverse=True)[1]).float()
    network = FTTransformer(
        n_cont_features=numbers.shape[1], cat_cardinalities=categories["cat_dims"], d_out=1,
        n_blocks=like.n_blocks, d_block=like.width, attention_n_heads=like.n_heads,
        attention_dropout=like.attention_dropout, ffn_d_hidden_multiplier=4 / 3,
        ffn_dropout=like.dropout, residual_dropout=0.0,
    )  # fmt: skip
    optimizer = torch.optim.AdamW(network.make_parameter_groups(), lr=1e-4, weight_decay=1e-5)

    def one_epoch() -> None:
        for rows in torch.randperm(len(y)).split(like.batch_size):
            optimizer.zero_grad()
            out = network(numbers[rows], codes[rows] if codes.numel() else None)
            torch.nn.functional.binary_cross_entropy_with_logits(out[:, 0], y[rows]).backward()
            optimizer.step()

    return float(np.median([seconds(one_epoch) for _ in range(3)]))


def overheads(options: Options) -> Iterator[Row]:
    """The graph of 100,000 rows by 100 columns beside one epoch, and alpha="auto" beside a fit."""
    options.warm_up()
    X, y, _ = make_grouped(10, 100_000, n_columns=100, random_state=0)
    graph = seconds(lambda: graph_encodings(column_graph(X)))
    fit = seconds(options.estimator("regression", max_epochs=1, n_bags=1).fit, X, y)
    yield {
        "what": "graph, over one bag's one epoch",
        "s": graph,
        "base s": fit,
        "ratio": graph / fit,
    }
    for problem in options.problems(["cmc", "churn"]):
        models = [options.estimator(problem.task, **each) for each in ({}, {"alpha": "auto"})]
        base, auto = (seconds(model.fit, problem.X_train, problem.y_train) for model in models)
        yield {"what": f"alpha, {problem.name}", "s": auto, "base s": base, "ratio": auto / base}


def causal(options: Options) -> Iterator[Row]:
    """5,000 rows by 50 columns. LINGAM_PYTHON names an interpreter that has the package lingam."""
    truth = random_dag(50, 50, options.seed)
    x = sample_from(truth, 5000, options.seed)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    for method, peer in (("lingam", _their_lingam), ("notears", _their_notears)):
        if options.settings.get("graph", method) != method:
            continue
        with thread_budget(options.threads), threadpool_limits(options.threads):
            started = time.perf_counter()
            ours, took = column_graph(x, method).weights > 0, time.perf_counter() - started
            found, their_time = peer(x)
        theirs = found != 0
        yield {
            "method": method, "s": took, "their s": their_time, "ratio": their_time / took,
            "edges": ours.sum(), "their edges": theirs.sum(), "same": (ours & theirs).sum(),
            "same but for direction": (ours & theirs.T).sum(),
            "true pairs": (ours & (truth + truth.T != 0)).sum(),
            "their true pairs": (theirs & (truth + truth.T != 0)).sum(),
        }  # fmt: skip


def _their_lingam(x: Floats) -> tuple[Floats, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "x.npy", x)
        took = float(subprocess.check_output([os.environ["LINGAM_PYTHON"], "-c", _LINGAM, path]))
        return np.load(path), took


def _their_notears(x: Floats) -> tuple[Floats, float]:
    started = time.perf_counter()
    with threadpool_limits(1):  # as ours is; NumPy's and SciPy's threads would only fight
        return plain_notears(x), time.perf_counter() - started
