"""Blends of the recorded members (see `member_records.py`), judged on the recorded new rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from harness import Options, Row
from protocol import geometric_mean
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from tabgrove.arrays import Floats
from tabgrove.auto.selection import greedy_weights, handicap_of

NETWORKS = ("node", "mlp", "tab")  # by the start of a member's name; they stop on held-out rows
FIRST = ("linear", "node", "trees", "deep-forest", "mlp")
MOST_EFFECT = 1.1  # of one table, so that a nearly perfect one does not decide the mean


class Record:
    def __init__(self, folder: Path) -> None:
        self.members = {path.stem: dict(np.load(path)) for path in sorted(folder.glob("*.npz"))}
        self.y = self.members.pop("y")
        self.has_classes = self.y["new"].dtype.kind == "i"
        outputs = np.column_stack([each["held_out"] for each in self.members.values()])
        self.was_held_out = ~np.isnan(outputs).any(axis=1)

    def loss(self, raw: Floats, part: str) -> float:
        y = self.y[part][self.was_held_out if part == "held_out" else slice(None)]
        if self.has_classes:
            return -log_softmax(raw, axis=1)[np.arange(len(y)), y].mean()
        return np.sqrt(np.mean((raw - y) ** 2))

    def blend_loss(self, names: Sequence[str], *, with_handicap: bool = True) -> float:
        """Weigh and calibrate on the held-out rows, and return the loss on the new ones."""
        own = {name: self.members[name] for name in names if name in self.members}
        outputs = [each["held_out"][self.was_held_out] for each in own.values()]
        size = 1 if self.has_classes else min(self.loss(raw, "held_out") for raw in outputs)
        stops = np.array([each["folds"] * name.startswith(NETWORKS) for name, each in own.items()])
        handicap = handicap_of(stops, with_handicap * size / len(outputs[0]))
        weights = greedy_weights(outputs, lambda raw: -self.loss(raw, "held_out"), handicap)
        mixed, factor = np.tensordot(weights, outputs, 1), 1
        if self.has_classes:
            factor = minimize_scalar(lambda f: self.loss(f * mixed, "held_out"), bounds=(0.5, 2)).x
        return self.loss(
            factor * np.tensordot(weights, [each["new"] for each in own.values()], 1), "new"
        )


def weigh(options: Options) -> Iterator[Row]:
    """From --records: what each member adds to the first five, and what the handicap is worth."""
    records = [Record(folder) for folder in sorted(options.records.iterdir())]
    before = [record.blend_loss(FIRST) for record in records]
    names = sorted({name for record in records for name in record.members})
    for name in sorted(set(names) - set(FIRST)):
        pairs = [pair for pair in zip(records, before, strict=True) if name in pair[0].members]
        ratios = [record.blend_loss([*FIRST, name]) / loss for record, loss in pairs]
        took = np.mean([record.members[name]["seconds"] for record, _ in pairs])
        yield _summary(f"with {name}", ratios) | {"seconds": took}
    ratios = [r.blend_loss(names) / r.blend_loss(names, with_handicap=False) for r in records]
    yield _summary("all, with the handicap over without", ratios)


def _summary(name: str, ratios: list[float]) -> Row:
    mean = geometric_mean(np.clip(ratios, 1 / MOST_EFFECT, MOST_EFFECT).tolist())
    return {"blend": name, "tables": len(ratios), "loss ratio": mean, "worst": max(ratios)}
