from pathlib import Path
from typing import Annotated

from typer import Option

from tabgrove.cli.fit import fit
from tabgrove.cli.output import JsonFlag, tell
from tabgrove.cli.predict import predict


def demo(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write.")] = Path("tabgrove-demo"),
    as_json: JsonFlag = False,
) -> None:
    """Fit, score and predict on a bundled table of breast-cancer diagnoses."""
    from tabgrove.jobs.demo import TARGET, write_demo_files

    train, new = write_demo_files(out)
    model, predictions = out / "cancer.tabgrove", out / "cancer-predictions.csv"
    tell("The first run after installing also compiles the kernels, which takes a little while.")
    tell(f"\n$ tabgrove fit {train} --target {TARGET} --test {new} --out {model}")
    fit(train, [TARGET], test=new, out=model, as_json=as_json)
    tell(f"\n$ tabgrove predict {model} {new} --out {predictions}")
    predict(model, new, out=predictions)
