"""Check and time the whole GPU path, on generated rows: python benchmarks/gpu.py --out gpu.jsonl

Each peer runs on the same card. Each part has a process of its own and under ten minutes, and its
results are written as they come, so one that fails or hangs costs no other. It needs pytest,
hypothesis, pytorch-tabnet and rtdl_revisiting_models.
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from paper_form import as_in_the_paper
from torch.nn import functional

from tabgrove import MLPRegressor, NODERegressor, TabNetRegressor, TabPETRegressor
from tabgrove.arrays import Floats
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.node.layers import ObliviousTrees

N_COLUMNS, N_EPOCHS, NODE_BATCH = 28, 5, 512
SECONDS_PER_PART, SECONDS_OF_FITS = 570, 480
TESTS = Path(__file__).parents[1] / "tests"
Row = dict[str, Any]


@dataclass(frozen=True)
class Bench:
    device: str
    scale: float  # of every size, for a trial of this script

    def sized(self, n: int, least: int = 64) -> int:
        return max(least, round(n * self.scale))

    def rows(self, n_rows: int) -> tuple[Floats, Floats]:
        x = np.random.default_rng(0).standard_normal((self.sized(n_rows), N_COLUMNS), np.float32)
        return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2:8]).sum(axis=1)

    @property
    def settings(self) -> Row:
        return {"device": self.device, "fused_gpu": True, "random_state": 0, "verbose": 0}

    @property
    def one_bag(self) -> Row:
        return self.settings | {"n_bags": 1, "validation": None, "max_epochs": N_EPOCHS}

    def seconds(self, action: Callable[[], object]) -> float:
        started = time.perf_counter()
        action()
        if self.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    def peak_mb(self) -> float:
        """Return the peak on the GPU since the last call."""
        if self.device == "cpu":
            return 0.0
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak / 1e6

    def peers_epoch(
        self, predict: Callable[[torch.Tensor], torch.Tensor], optimizer: torch.optim.Optimizer,
        rows: tuple[Floats, Floats], batch_size: int,
    ) -> float:  # fmt: skip
        x, y = (torch.from_numpy(each).to(self.device) for each in rows)

        def epoch() -> None:
            for part in torch.randperm(len(y), device=self.device).split(batch_size):
                optimizer.zero_grad()
                functional.mse_loss(predict(x[part])[:, 0], y[part]).backward()
                optimizer.step()

        return median([self.seconds(epoch) for _ in range(N_EPOCHS)][1:])


def epoch_seconds(model: Any) -> float:
    """Leave out the first epoch, which compiles and captures."""
    return float(model.history_["seconds"].diff()[2:].median())


def node_step(bench: Bench) -> Iterator[Row]:
    """Both include the shuffling, and in their memory the rows."""
    rows, n_trees = bench.rows(40 * NODE_BATCH), bench.sized(2048, least=2)
    n_steps = -(-len(rows[1]) // NODE_BATCH)
    model = NODERegressor.from_preset(
        "paper", **bench.one_bag, n_trees=n_trees, steps_per_epoch=n_steps, batch_size=NODE_BATCH
    ).fit(*rows)  # which checks the kernels against their twins, once in a process
    bench.peak_mb()
    ours, peak = epoch_seconds(model.fit(*rows)) / n_steps, bench.peak_mb()
    layer = ObliviousTrees(n_inputs=N_COLUMNS, n_trees=n_trees, depth=6, n_outputs=1)
    torch.nn.init.uniform_(layer.to(bench.device).logits)
    torch.nn.init.normal_(layer.leaves)
    bench.peak_mb()
    optimizer = torch.optim.Adam(layer.parameters())
    theirs = bench.peers_epoch(lambda x: as_in_the_paper(layer, x), optimizer, rows, NODE_BATCH)
    yield {"ms": 1000 * ours, "the paper's ms": 1000 * theirs / n_steps}
    yield {"MB": peak, "the paper's MB": bench.peak_mb()}


def tabnet_epoch(bench: Bench) -> Iterator[Row]:
    from pytorch_tabnet.callbacks import Callback
    from pytorch_tabnet.tab_model import TabNetRegressor as Peer

    x, y = bench.rows(75_000)
    sizes: Row = {"n_d": 8, "n_a": 8, "n_steps": 3, "mask_type": "sparsemax"}
    batches: Row = {"batch_size": 1024, "virtual_batch_size": 128}
    ours = TabNetRegressor(**bench.one_bag, **sizes, **batches, number_width=0).fit(x, y)
    peer = Peer(**sizes, device_name=bench.device, verbose=0)
    ends: list[float] = []

    class Clock(Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            ends.append(time.perf_counter())  # it has just read the loss, so the GPU is idle

    own: Row = {"max_epochs": N_EPOCHS, "drop_last": False, "compute_importance": False}
    peer.fit(x, y[:, None], **own, **batches, callbacks=[Clock()])
    yield {"s": epoch_seconds(ours), "pytorch-tabnet's s": float(np.median(np.diff(ends)))}


def transformer_epoch(bench: Bench) -> Iterator[Row]:
    from rtdl_revisiting_models import FTTransformer

    rows, width = bench.rows(7000), 8 * bench.sized(24, least=1)
    peer = FTTransformer(
        n_cont_features=N_COLUMNS, cat_cardinalities=[], d_out=1, n_blocks=3, d_block=width,
        attention_n_heads=8, attention_dropout=0.2, ffn_d_hidden_multiplier=4 / 3, ffn_dropout=0.1,
        residual_dropout=0.0,
    ).to(bench.device)  # fmt: skip
    optimizer = torch.optim.AdamW(peer.make_parameter_groups(), lr=1e-4)
    row = {"rtdl's s": bench.peers_epoch(lambda x: peer(x, None), optimizer, rows, 128)}
    for name, is_mixed in (("s", False), ("bfloat16 s", True)):
        own = {"width": width, "batch_size": 128, "encoding": None, "mixed_precision": is_mixed}
        model = TabPETRegressor.from_preset("paper", **bench.one_bag, **own, alpha=0.0)
        row[name] = epoch_seconds(model.fit(*rows))
    yield row


def eight_bags(bench: Bench) -> Iterator[Row]:
    rows = bench.rows(50_000)
    for kind in (MLPRegressor, TabNetRegressor):
        models = [kind(**bench.one_bag | {"n_bags": n, "max_epochs": 20}) for n in (1, 1, 8)]
        _, one, eight = (bench.seconds(lambda model=model: model.fit(*rows)) for model in models)
        yield {"model": kind.__name__, "one s": one, "eight s": eight}


def default_fits(kind: type[AnyEstimator], sizes: Sequence[int], bench: Bench) -> Iterator[Row]:
    """From which size on the GPU pays, which is what device="auto" needs to know."""
    limit = bench.scale * SECONDS_OF_FITS / (2 * len(sizes))
    for x, y in map(bench.rows, sizes):
        for device in (bench.device, "cpu"):
            model = kind(**bench.settings | {"device": device}, time_limit=limit)
            took = bench.seconds(partial(model.fit, x, y))
            score = float(model.history_["val_score"].max())
            yield {"rows": len(x), "device": device, "s": took, "limit": limit, "score": score}


def paper_epoch(bench: Bench) -> Iterator[Row]:
    own = {"max_epochs": 1, "steps_per_epoch": None, "n_trees": bench.sized(2048, least=2)}
    model = NODERegressor.from_preset("paper", **bench.one_bag | own).fit(*bench.rows(10_500_000))
    yield {"s": float(model.history_["seconds"].diff().iloc[-1])}


def checks(path: str, _: Bench) -> Iterator[Row]:
    import pytest

    if (status := pytest.main(["-q", str(TESTS / path)])) != 0:
        sys.exit(status)
    yield {"passed": True}


Part = Callable[[Bench], Iterator[Row]]
NETWORKS = {"mlp": MLPRegressor, "node": NODERegressor, "tabnet": TabNetRegressor}
PARTS: dict[str, Part] = {
    **{
        path.stem: partial(checks, f"gpu/{path.name}")
        for path in sorted(TESTS.glob("gpu/test_*.py"))
    },
    "test_devices": partial(checks, "large/test_devices.py"),
    **{
        study.__name__: study
        for study in (node_step, tabnet_epoch, transformer_epoch, eight_bags, paper_epoch)
    },
    **{
        f"{name}_{size}": partial(default_fits, kind, n_rows)
        for size, n_rows in (("small", [1000, 30_000]), ("million", [1_000_000]))
        for name, kind in NETWORKS.items()
    },
}


def write(row: Row, out: Path | None) -> None:
    print(line := json.dumps(row), flush=True)
    if out is not None:
        with out.open("a", encoding="utf-8") as file:
            print(line, file=file)


def measure(name: str, part: Part, bench: Bench, out: Path | None) -> None:
    card = "no GPU" if bench.device == "cpu" else torch.cuda.get_device_name()
    for row in part(bench):
        write({"part": name, **row, "card": card, "torch": torch.__version__}, out)


def run(
    parts: Mapping[str, Part], bench: Bench, out: Path | None, seconds: float = SECONDS_PER_PART
) -> list[str]:
    """Give each part a new process, and return the names of those that failed."""
    failed, spawning = [], multiprocessing.get_context("spawn")
    for name, part in parts.items():
        process = spawning.Process(target=measure, args=(name, part, bench, out))
        process.start()
        process.join(seconds)
        status = process.exitcode
        process.kill()
        process.join()
        if status != 0:
            cause = f"over {seconds} s" if status is None else f"exit status {status}"
            write({"part": name, "failed": cause}, out)
            failed.append(name)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--out", type=Path, help="a file to which each result is added as a line")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the real sizes")
    given = parser.parse_args()
    if given.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. For a trial of this script: --device cpu --scale 1e-4")
    parts = {name: PARTS[name] for name in given.only}
    if failed := run(parts, Bench(given.device, given.scale), given.out):
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
