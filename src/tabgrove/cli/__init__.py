"""The command line. Commands import inside their bodies, so that `--help` is instant."""

import sys
import warnings
from typing import Annotated

import typer

from tabgrove.cli.demo import demo
from tabgrove.cli.evaluate import evaluate
from tabgrove.cli.fit import fit
from tabgrove.cli.output import show_warning, tell
from tabgrove.cli.predict import predict
from tabgrove.errors import InputError, TrainingError
from tabgrove.version import __version__

_BAD_PATH = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (fit, predict, evaluate, demo):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tabgrove {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Deep learning on tables: fit a model to a CSV or Parquet file, score it, and predict."""


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 if the user's input was at fault, and with 1 for any other failure."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            app(arguments, prog_name="tabgrove")
    except (InputError, TrainingError) as error:
        tell(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        tell(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2 if isinstance(error, _BAD_PATH) else 1)
