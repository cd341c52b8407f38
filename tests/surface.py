"""Describe the public surface as a list of facts: python tests/surface.py FILE

Run it in the checkout of a release, and keep the file under tests/data/surface/. It writes only
the facts about names that the release's manual shows or declares public.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import sys
import tempfile
from pathlib import Path

import typer
from helpers import CLASSIFIERS, QUICK, REGRESSORS, TABNET, labels_of, mixed_table

import tabgrove
from tabgrove import cli

COMPAT = [
    "augmentations", "callbacks", "metrics", "multiclass_utils", "multitask", "pretraining",
    "pretraining_utils", "sparsemax", "tab_model", "tab_network", "utils",
]  # fmt: skip
MODULES = [
    "tabgrove",
    *(f"tabgrove.{name}" for name in ("plot", "layers", "datasets", "tabpet", "mlflow")),
    "tabgrove.compat.deepforest",
    *(f"tabgrove.compat.pytorch_tabnet.{name}" for name in COMPAT),
]
OUTSIDE_BASES = {
    *("BaseEstimator", "ClassifierMixin", "RegressorMixin", "TransformerMixin", "Module"),
    *("ValueError", "RuntimeError", "UserWarning"),
}
IS_OURS = re.compile(r"(?!_|set_\w+_request).+")  # scikit-learn adds the latter
BUILT_IN = (Exception, dict)  # their constructors have no signature
FOREST = "--model deep-forest --set n_trees=3 --set max_levels=1"
JSON_COMMANDS = [
    "fit t.csv --target answer --out m --set members=['node'] --set n_bags=1 --threshold 0.4",
    "predict m t.csv",
    "evaluate m t.csv --by colour",
    "explain m few.csv",
    "inspect t.csv",
    "inspect m",
    f"fit t.csv --target size --out r {FOREST}",
    "predict r t.csv --interval 0.8",
    f"compare t.csv --target answer --folds 2 {FOREST}",
    f"tune t.csv --target answer --trials 1 --folds 2 {FOREST}",
]


def arguments_of(name, function):
    """A position matters only for the arguments that can be given by position."""
    arguments = inspect.signature(function).parameters.values()
    for position, argument in enumerate(each for each in arguments if each.name != "self"):
        if argument.kind is argument.POSITIONAL_OR_KEYWORD:
            yield f"{name}({argument.name}) at {position}"
        if argument.default is not argument.empty:
            yield f"{name}({argument.name}) is optional"
        elif argument.kind is not argument.POSITIONAL_OR_KEYWORD:
            yield f"{name}({argument.name})"


def members_of(name, kind):
    for base in kind.__mro__:
        if base.__name__ in tabgrove.__all__ or base.__name__ in OUTSIDE_BASES:
            yield f"{name} is a {base.__name__}"
        if not base.__module__.startswith("tabgrove"):
            continue
        for member in filter(IS_OURS.fullmatch, vars(base)):
            yield f"{name}.{member}"
            if inspect.isroutine(value := getattr(kind, member, None)) and callable(value):
                yield from arguments_of(f"{name}.{member}", value)


def names():
    for module in map(importlib.import_module, MODULES):
        for short in module.__all__:
            yield (name := f"{module.__name__}.{short}")
            if inspect.isclass(value := getattr(module, short)):
                yield from members_of(name, value)
            if callable(value) and not (inspect.isclass(value) and issubclass(value, BUILT_IN)):
                yield from arguments_of(name, value)


def fitted_attributes():
    X, signal = mixed_table(100)
    forest = tabgrove.DeepForestRegressor(n_trees=3, verbose=0)
    for model in [
        *(kind(**settings).fit(X, labels_of(signal)) for kind, settings in CLASSIFIERS),
        *(kind(**settings).fit(X, signal) for kind, settings in REGRESSORS),
        tabgrove.NODERanker(**QUICK).fit(X, signal > 0, qid=X.index // 10),
        tabgrove.TabNetPretrainer(n_d=TABNET["n_d"], max_epochs=1, verbose=0).fit(X),
        tabgrove.MultiGrainedScanner(scan_trees=1).fit(X[["size", "noise"]], signal > 0),
        tabgrove.OptunaSearch(forest, n_trials=1, cv=2, verbose=0).fit(X, signal),
    ]:
        for name, value in vars(model).items():
            if name.endswith("_"):
                yield f"{type(model).__name__}.{name} is a {type(value).__name__}"
                columns = getattr(value, "columns", [])
                yield from (f"{type(model).__name__}.{name}[{each}]" for each in columns)


def flags():
    for name, command in typer.main.get_command(cli.app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        yield f"tabgrove {name} takes {[each.name for each in arguments]}"
        for option in (each for each in command.params if each not in arguments):
            for flag in option.opts + option.secondary_opts:
                yield f"tabgrove {name} {flag}"
                if not option.required:
                    yield f"tabgrove {name} {flag} is optional"
                if option.multiple:
                    yield f"tabgrove {name} {flag} may be repeated"


def keys_of(value, path):
    yield path
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from keys_of(item, f"{path}.{key}")


def run(line):
    out = io.TextIOWrapper(io.BytesIO())
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(io.StringIO()):
        try:
            cli.main(line.split())
        except SystemExit as stop:
            out.seek(0)
            return stop.code, out.read()


def results():
    X, signal = mixed_table(100)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        X.assign(answer=labels_of(signal)).to_csv("t.csv", index=False)
        X[:2].to_csv("few.csv", index=False)
        for line in JSON_COMMANDS:
            yield from keys_of(json.loads(run(f"{line} --json")[1]), f"{line} --json gives ")
        Path("t.tabgrove").unlink()  # a model of another target would not be replaced
        diverging = "fit t.csv --target size --model mlp --set learning_rate=1e30"
        for line in ("--version", "fit absent.csv --target y", "fit", diverging):
            yield f"{line} exits with {run(line)[0]}"


PARTS = [names, fitted_attributes, flags, results]


def words_of_manual():
    """The reference page is made of the docstrings of the public classes and functions."""
    root = Path(__file__).resolve().parents[1]
    pages = {*root.glob("docs/*.md"), root / "README.md"} - {root / "docs/architecture.md"}
    texts = [page.read_text("utf-8") for page in pages]
    for module in map(importlib.import_module, MODULES):
        texts += [getattr(module, name).__doc__ or "" for name in module.__all__]
    return set(re.findall(r"\w+", " ".join(texts)))


def is_promised(fact, words):
    """Each `__all__` and the commands' interface are public. A member must be named."""
    if fact.startswith(("tabgrove ", "tabgrove.compat.")) or re.search(
        " exits with | --json ", fact
    ):
        return True
    name = re.match(r"[\w.]+", fact)[0]
    owner, _, last = name.rpartition(".")
    return owner in MODULES or bool({last, last.rstrip("_")} & words)


if __name__ == "__main__":
    words = words_of_manual()
    facts = {
        part.__name__: sorted({fact for fact in part() if is_promised(fact, words)})
        for part in PARTS
    }
    Path(sys.argv[1]).write_text(json.dumps(facts, indent=0) + "\n")
