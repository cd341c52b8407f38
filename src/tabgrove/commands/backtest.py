"""The `backtest` command."""

from tabgrove.commands.data import blaming
from tabgrove.commands.problems import Problem, Question
from tabgrove.errors import InputError
from tabgrove.runtime.messages import tell
from tabgrove.tune.backtesting import Backtest, backtest


def backtest_file(
    question: Question, family: str | None, n_origins: int, horizon: int | None
) -> Backtest:
    if question.time is None or question.roles.qid is not None:
        raise InputError("A backtest needs --time, the column that orders the rows, and no --qid.")
    problem = Problem.read(question, may_stream=False)
    model = problem.estimator(family)
    tell(problem.describe())
    with blaming(problem.data):
        return backtest(model, **problem.arguments(), n_origins=n_origins, horizon=horizon)
