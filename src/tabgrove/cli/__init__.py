"""The command line. Commands import inside their bodies, so that `--help` is instant."""

import atexit
import gc
import io
import signal
import sys
import warnings
from typing import Annotated

import typer

from tabgrove.cli.backtest import backtest
from tabgrove.cli.compare import compare
from tabgrove.cli.demo import demo
from tabgrove.cli.drift import drift
from tabgrove.cli.effects import effects
from tabgrove.cli.evaluate import evaluate
from tabgrove.cli.explain import explain
from tabgrove.cli.export import export
from tabgrove.cli.fit import fit
from tabgrove.cli.inspect import inspect
from tabgrove.cli.output import show_warning
from tabgrove.cli.predict import predict
from tabgrove.cli.tune import tune
from tabgrove.cli.warm_up import warm_up
from tabgrove.databases.addresses import shown
from tabgrove.errors import InputError, MissingExtraError, TrainingError
from tabgrove.runtime.clock import STOP_SIGNALS, keeping_signal_handlers, repeating_lost_interrupts
from tabgrove.runtime.messages import tell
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
_COMMANDS = (
    fit, predict, evaluate, drift, explain, effects, inspect, compare, backtest, tune, export,
    warm_up, demo,
)  # fmt: skip
for command in _COMMANDS:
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
    """Deep learning on tables: fit a model to a file, score it, and predict."""


def main(arguments: list[str] | None = None) -> None:
    """Exit with 2 if the user's input was at fault, 130 if stopped, and 1 for any other failure."""
    if arguments is None:  # the process is ours
        atexit.register(gc.freeze)  # collecting the libraries' objects delays the exit by 0.5 s
    if isinstance(sys.stdout, io.TextIOWrapper):  # its code page may lack the table's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), keeping_signal_handlers(), repeating_lost_interrupts():
            for number in STOP_SIGNALS:  # each saves, as Ctrl-C does, unless nohup ignores it
                if number == signal.SIGTERM or signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, signal.default_int_handler)
            warnings.showwarning = show_warning
            app(arguments, prog_name="tabgrove")
    except (InputError, MissingExtraError, TrainingError) as error:
        tell(shown(f"Error: {error}"))  # a URL may have been given in place of anything
        sys.exit(2 if isinstance(error, InputError) else 1)
    except MemoryError:
        tell(
            "Error: out of memory. Read the table in parts with --stream, or choose a smaller "
            "model."
        )
        sys.exit(1)
    except OSError as error:
        tell(
            shown(
                f"Error: {error.filename}: {error.strerror}."
                if error.filename
                else f"Error: {error}"
            )
        )
        sys.exit(2 if isinstance(error, _BAD_PATH) else 1)
