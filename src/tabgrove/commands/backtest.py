"""The `backtest` command."""

from pathlib import Path

from tabgrove.commands.data import blaming
from tabgrove.commands.problems import Problem, Question
from tabgrove.commands.replacing import table_with
from tabgrove.errors import InputError
from tabgrove.runtime.messages import tell
from tabgrove.tune.backtesting import Backtest, BacktestPlan


def backtest_file(
    question: Question,
    family: str | None,
    n_origins: int,
    horizon: int | None,
    out: Path | None,
    *,
    overwrite: bool,
) -> Backtest:
    """`out` is where the predictions are to go, which is checked before the first fit."""
    if question.time is None or question.roles.qid is not None:
        raise InputError("A backtest needs --time, the column that orders the rows, and no --qid.")
    problem = Problem.read(question, may_stream=False)
    model = problem.estimator(family)
    tell(problem.describe())
    with blaming(problem.data):
        plan = BacktestPlan.of(model, problem.row_arguments(), n_origins, horizon, problem.related)
    table_with(plan.columns).check("--out", out, overwrite=overwrite)
    with blaming(problem.data):
        return plan.run()
