"""The figures of Zhou and Feng's Deep Forest paper."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from forest_studies import as_arrays
from harness import Options, Row, in_new_process, seconds
from memory import resident_mb
from protocol import Problem, load_problem
from seeds import over_seeds
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

PUBLISHED = {"letter": 97.40, "adult": 86.40, "yeast": 63.45, "mnist": 99.26, "imdb": 89.16}
YEAST_CLASSES = ["CYT", "NUC", "MIT", "ME3", "ME2", "ME1", "EXC", "VAC", "POX", "ERL"]
YEAST_SEEDS = 10
IMDB_WORDS = 5000


def tables(options: Options) -> Iterator[Row]:
    """The preset on letter, adult and yeast, beside one random forest of 500 trees."""
    options.of("deep-forest").warm_up()
    for name in options.tables or ["yeast", "letter", "adult"]:
        n_seeds = YEAST_SEEDS if name == "yeast" else 3
        found = over_seeds(partial(_fit_table, name), options.of("deep-forest"), n_seeds)
        yield {"table": name, "published %": PUBLISHED[name]} | found


def _fit_table(name: str, options: Options) -> Row:
    problem = load_problem(options.data, name, dev=options.dev)
    if name == "yeast" and not options.dev:
        problem = _split_as_the_authors_do(problem)
    data = as_arrays(problem)
    peer = RandomForestClassifier(500, n_jobs=options.threads, random_state=options.seed)
    right = peer.fit(data["X"], data["y"]).score(data["X_test"], data["y_test"])
    return _measured(options.estimator(problem.task, "paper"), problem) | {"forest %": 100 * right}


def _split_as_the_authors_do(problem: Problem) -> Problem:
    """Their code numbers the classes in this order, and that decides which rows are drawn."""
    X = pd.concat([problem.X_train, problem.X_test]).sort_index()
    y = pd.concat([problem.y_train, problem.y_test]).sort_index()
    strata = y.astype(str).map(YEAST_CLASSES.index)
    parts = train_test_split(X, y, train_size=0.7, stratify=strata, random_state=0)
    return replace(problem, X_train=parts[0], X_test=parts[1], y_train=parts[2], y_test=parts[3])


def mnist(options: Options) -> Iterator[Row]:
    """Scanning all of MNIST at the defaults. Memory is the whole process's peak."""
    run = partial(in_new_process, _fit_mnist, None)
    yield {"published %": PUBLISHED["mnist"]} | over_seeds(run, options.of("deep-forest"))


def mnist_by_preset(options: Options) -> Iterator[Row]:
    """Scanning all of MNIST with the preset."""
    run = partial(in_new_process, _fit_mnist, "paper")
    yield {"published %": PUBLISHED["mnist"]} | over_seeds(run, options.of("deep-forest"))


def _fit_mnist(preset: str | None, options: Options) -> Row:
    problem = load_problem(options.data, "papers/mnist", dev=options.dev)
    model = options.estimator(problem.task, preset, input_shape=(28, 28))
    return _measured(model, problem) | {"peak MB": resident_mb("VmHWM")}


def imdb(options: Options) -> Iterator[Row]:
    """The preset on the paper's 5,000 tf-idf columns, beside the paper's simple models."""
    problem = load_problem(options.data, "papers/imdb", dev=options.dev)
    words = TfidfVectorizer(max_features=IMDB_WORDS)
    problem = replace(
        problem,
        X_train=words.fit_transform(problem.X_train["review"]),
        X_test=words.transform(problem.X_test["review"]),
    )
    forest = RandomForestClassifier(n_jobs=options.threads, random_state=options.seed)
    for name, peer in {"logistic regression": LogisticRegression(), "forest": forest}.items():
        yield {"model": name} | _measured(peer, problem)
    found = over_seeds(partial(_fit_reviews, problem, "paper"), options.of("deep-forest"))
    yield {"model": "Deep Forest", "published %": PUBLISHED["imdb"]} | found


def imdb_as_text(options: Options) -> Iterator[Row]:
    """The defaults on the reviews as they are written."""
    problem = load_problem(options.data, "papers/imdb", dev=options.dev)
    found = over_seeds(partial(_fit_reviews, problem, None), options.of("deep-forest"))
    yield {"published %": PUBLISHED["imdb"]} | found


def _fit_reviews(problem: Problem, preset: str | None, options: Options) -> Row:
    return _measured(options.estimator(problem.task, preset), problem)


def _measured(model: Any, problem: Problem) -> Row:
    row = {"fit s": seconds(model.fit, problem.X_train, problem.y_train)}
    row["accuracy %"] = 100 * model.score(problem.X_test, problem.y_test)
    if hasattr(model, "n_levels_"):
        row |= {"levels kept": model.n_levels_, "levels grown": len(model.history_)}
    return row
