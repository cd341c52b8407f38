"""Draw the Tab-PET claims: python benchmarks/plot_claims.py TABLES STRUCTURE RANK OUT.png

The three inputs are the --json files of tabpet-tables, tabpet-structure and tabpet-rank.
"""

import sys
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd


def reach(rows: pd.DataFrame) -> list[Any]:
    return [rows["mean"] - rows["low"], rows["high"] - rows["mean"]]


def main(tables: str, structure: str, rank: str, out: str) -> None:
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
    rows = pd.read_json(tables)[::-1]
    left.errorbar(rows["mean"], rows["variant"], xerr=reach(rows), fmt="o")
    left.axvline(1, color="grey", linewidth=0.8)
    left.set(title="Small real tables", xlabel="loss over FT-Transformer's at alpha 0")
    for groups, rows in pd.read_json(structure).groupby("groups"):
        middle.errorbar(
            rows["alpha"],
            rows["mean"],
            reach(rows),
            marker="o",
            capsize=3,
            label=f"{groups} groups",
        )
    middle.axhline(1, color="grey", linewidth=0.8)
    middle.set(title="Generated tables", xscale="log", xlabel="alpha", ylabel="RMSE over alpha 0's")
    for encoding, rows in pd.read_json(rank).groupby("encoding"):
        right.errorbar(
            rows["alpha"], rows["mean"], reach(rows), marker="o", capsize=3, label=encoding
        )
    right.set(title="CLS outputs", xlabel="alpha", ylabel="effective rank")
    middle.legend()
    right.legend()
    figure.savefig(out, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
