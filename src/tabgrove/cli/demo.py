import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from tabgrove.cli.options import JsonFlag, Overwrite
from tabgrove.runtime.messages import tell


def demo(
    context: Context,
    out: Annotated[Path, Option(metavar="FOLDER", help="Where to write.")] = Path("tabgrove-demo"),
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Fit, score and predict on a bundled table of breast-cancer diagnoses."""
    from tabgrove.commands.demo import TARGET, write_demo_files

    def run(*arguments: object) -> None:
        words = [str(each) for each in arguments] + (["--overwrite"] if overwrite else [])
        tell(f"\n$ tabgrove {shlex.join(words)}")
        context.find_root().command.main(words, "tabgrove", standalone_mode=False)

    train, new = write_demo_files(out, overwrite=overwrite)
    model, report = out / "cancer.tabgrove", out / "cancer-report.html"
    can_report = find_spec("matplotlib") and find_spec("jinja2")
    flags = (["--report", report] if can_report else []) + (["--json"] if as_json else [])
    run("fit", train, "--target", TARGET, "--test", new, "--out", model, *flags)
    run("predict", model, new, "--out", out / "cancer-predictions.csv")
    if can_report:
        tell(f"\nOpen the report in a browser: {report.resolve()}")
    else:
        tell("\nFor a report too, install tabgrove with the extra 'plot'.")
