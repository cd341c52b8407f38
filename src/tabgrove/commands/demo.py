"""The files that the demo works on."""

from pathlib import Path

from tabgrove.commands.replacing import table_with
from tabgrove.datasets.bundled import breast_cancer
from tabgrove.datasets.shop import make_shop
from tabgrove.reading.writing import write_table

TARGET = "diagnosis"


def write_demo_files(folder: Path, *, overwrite: bool) -> tuple[Path, Path]:
    """Write a training file, and a quarter of the rows as new ones. Add a database to try."""
    folder.mkdir(parents=True, exist_ok=True)
    table = breast_cancer()
    new_rows = table.sample(frac=0.25, random_state=0)
    paths = folder / "cancer-train.csv", folder / "cancer-new.csv"
    for path in paths:
        table_with(list(table)).check("--out", path, overwrite=overwrite)
    write_table([table.drop(new_rows.index)], paths[0])
    write_table([new_rows], paths[1])
    if not (shop := folder / "shop.sqlite").exists():
        make_shop(database=shop, random_state=0)
    return paths
