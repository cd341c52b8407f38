"""The `tune` command: from a file to the best settings of one family, and a model with them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabgrove.commands.data import blaming
from tabgrove.commands.outputs import check_outputs
from tabgrove.commands.problems import Problem, Question
from tabgrove.commands.replacing import model_of
from tabgrove.runtime.messages import tell
from tabgrove.tune.search import OptunaSearch


@dataclass(frozen=True)
class Tuned:
    path: str
    trials: int
    best_score: float
    default_score: float | None
    best_settings: dict[str, Any]


def tune_file(
    question: Question, family: str, out: Path, *, overwrite: bool, **search: Any
) -> Tuned:
    """Search and save. `search` holds the settings of `OptunaSearch`."""
    check_outputs({"--out": out, "--study": search["study"]}, question.data.paths)
    problem = Problem.read(question, may_stream=False)
    model_of(problem.roles.target).check("--out", out, overwrite=overwrite)
    model = problem.estimator(family)
    tell(problem.describe())
    with blaming(problem.data):
        found = OptunaSearch(model, random_state=model.random_state, **search)
        found.fit(**problem.arguments())
    out = problem.save(found.best_estimator_, out, overwrite=overwrite)
    tell(f"Saved the model as {out}.")
    untuned = (
        each.value for each in found.study_.trials if not each.params and each.value is not None
    )
    return Tuned(
        str(out), len(found.trials_), found.best_score_, next(untuned, None), found.best_params_
    )
