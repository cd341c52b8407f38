"""The blend against the clock, beside the three boosters."""

import json
from collections.abc import Iterator

import boosters
from harness import Options, Row, seconds
from protocol import SUITE, loss_of
from suite import coverage

from tabgrove.estimator.internals import family_of

LIMITS = (5, 15, 60)


def tuned_boosters(options: Options) -> Iterator[Row]:
    """Each booster's loss over default CatBoost's, when Optuna has had 5, 15 and 60 seconds."""
    for problem in options.problems(SUITE):
        unit = _catboost_loss(options, problem.name)
        for name in boosters.SPACES:
            losses = boosters.tuned_losses(name, problem, LIMITS, options.threads, options.seed)
            ratios = {f"{limit} s": loss / unit for limit, loss in zip(LIMITS, losses, strict=True)}
            yield {"table": problem.name, "model": name} | ratios


def bagged_catboost(options: Options) -> Iterator[Row]:
    """CatBoost stopped early, bagged over five folds and calibrated, over its default loss."""
    for problem in options.problems(SUITE):
        loss = boosters.bagged_catboost_loss(problem, options.threads, options.seed)
        yield {"table": problem.name, "loss ratio": loss / _catboost_loss(options, problem.name)}


def timed_blend(options: Options) -> Iterator[Row]:
    """The blend's loss over default CatBoost's, and its time, at limits of 5, 15 and 60 seconds."""
    family_of(options.estimator("regression")).warm_up()
    for problem in options.problems(SUITE):
        row: Row = {"table": problem.name, "model": "tabgrove"}
        for limit in LIMITS:
            model = options.estimator(problem.task, time_limit=limit)
            row[f"took at {limit} s"] = seconds(model.fit, problem.X_train, problem.y_train)
            loss = loss_of(model, problem.X_test, problem)
            row[f"{limit} s"] = loss / _catboost_loss(options, problem.name)
        yield row | ({} if problem.has_classes else coverage(model, problem))


def _catboost_loss(options: Options, table: str) -> float:
    if options.dev:
        raise SystemExit("peers.json holds test losses, so --dev does not apply. Use `suite`.")
    return json.loads((options.data / "peers.json").read_text())[table]["catboost"]["loss"]
