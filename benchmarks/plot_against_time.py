"""Draw loss against time: python benchmarks/plot_against_time.py BLEND.json BOOSTERS.json OUT.png

The two files are what `auto --model auto` and `auto-tuned-boosters` write with --json.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

LIMITS = (5, 15, 60)


def main(blend: str, boosters: str, out: str) -> None:
    rows = pd.concat([pd.read_json(blend), pd.read_json(boosters)])
    means = np.exp(
        np.log(rows[[f"{limit} s" for limit in LIMITS]]).groupby(rows["model"], sort=False).mean()
    )
    figure = Figure((6.4, 3.8), dpi=120, layout="constrained")
    ax = figure.add_subplot()
    ax.axhline(1, color="grey", linestyle=":", label="CatBoost at its defaults")
    for name, losses in means.iterrows():
        is_ours = name == "tabgrove"
        ax.plot(
            LIMITS,
            losses,
            "o-",
            linewidth=1.3 + 1.5 * is_ours,
            label=name if is_ours else f"{name}, tuned",
        )
    ax.set(
        xscale="log",
        xlabel="time limit in seconds, on two cores",
        ylabel="test loss over default CatBoost's",
    )
    ax.set_xticks(LIMITS, [str(limit) for limit in LIMITS])
    ax.minorticks_off()
    ax.set_title(
        f"Geometric mean of {rows['table'].nunique()} tables; lower is better", size="medium"
    )
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
