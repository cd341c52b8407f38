"""One study: trials that are scored fold by fold, pruned, and kept in a journal."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tabgrove.errors import InputError, TrainingError, ignoring, needing
from tabgrove.fitting.family import SearchSpace
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline

if TYPE_CHECKING:
    import optuna
    from optuna.trial import FrozenTrial, Trial

_RANDOM_TRIALS = 6
_JOURNAL_START = b'{"op_code"'


@dataclass(frozen=True)
class Study:
    journal: str | os.PathLike[str] | None
    name: str
    space: SearchSpace
    seed: int

    def run(
        self,
        score_fold: Callable[[dict[str, Any], int, Deadline], float],
        n_folds: int,
        n_trials: int | None,
        deadline: Deadline,
        tell: Callable[[FrozenTrial], None],
    ) -> optuna.Study:
        """Until the study has that many trials, earlier ones included. The first has no changes."""
        study, lock = self._open(), threading.Lock()
        done = [each for each in study.trials if each.state.name in ("COMPLETE", "PRUNED")]
        has_start = any(not each.params for each in done)
        states = _optuna().trial.TrialState

        def try_one(number: int) -> None:
            with lock:
                trial = study.ask()
                space = self.space if has_start or number > len(done) else {}
                settings = {name: _suggested(trial, name, span) for name, span in space.items()}
            scores, state = list[float](), states.COMPLETE
            try:
                while len(scores) < n_folds and state is states.COMPLETE:
                    share = 1 if done or number else 1 / (n_folds - len(scores))
                    work = partial(score_fold, settings, len(scores), deadline.share(share))
                    scores.append(cluster.call(work, deadline, on_gpu=True))
                    trial.report(float(np.mean(scores)), len(scores))
                    if math.isnan(scores[-1]) or (number and deadline.passed):
                        state = states.FAIL  # a trial that was cut short is tried anew on resuming
                    elif len(scores) < n_folds and trial.should_prune():
                        state = states.PRUNED
            except (TrainingError, cluster.Abandoned):
                state = states.FAIL
            except BaseException:
                study.tell(trial, state=states.FAIL)
                raise
            value = float(np.mean(scores)) if state is states.COMPLETE else None
            tell(study.tell(trial, value, state))

        numbers = count(len(done)) if n_trials is None else range(len(done), n_trials)
        in_time = takewhile(lambda number: not (number and deadline.passed), numbers)
        for _ in cluster.in_order(try_one, in_time):
            pass
        if not any(each.state is states.COMPLETE for each in study.trials):
            raise TrainingError("No trial gave a score. Narrow the space, or raise time_limit.")
        return study

    def _open(self) -> optuna.Study:
        optuna, storage = _optuna(), None
        if self.journal is not None:
            journals = optuna.storages.journal
            try:
                _require_journal(Path(self.journal))
                # The default lock is a symbolic link, which needs a privilege on Windows.
                lock = journals.JournalFileOpenLock(path := os.fspath(self.journal))
                storage = journals.JournalStorage(journals.JournalFileBackend(path, lock))
            except (OSError, ValueError, KeyError) as error:
                raise InputError(
                    f"study={os.fspath(self.journal)!r} is no journal that can be read and "
                    f"written ({error}). Give a new file in a folder that exists."
                ) from error
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            study = optuna.create_study(
                storage=storage, study_name=self.name, direction="maximize", load_if_exists=True,
                pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
            )  # fmt: skip
        finally:
            optuna.logging.set_verbosity(level)
        # With its first seed, a resumed study would draw its first trials again.
        seed = (self.seed + len(study.trials)) % 2**32
        # Without groups, TPE models only the settings that all trials share; the first has none.
        with ignoring(optuna.exceptions.ExperimentalWarning):
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=_RANDOM_TRIALS, seed=seed, multivariate=True, group=True
            )
        return study

    def settings_of(self, trial: FrozenTrial) -> dict[str, Any]:
        return {
            name: self.space[name][value] if isinstance(self.space[name], list) else value
            for name, value in trial.params.items()
        }


def _require_journal(path: Path) -> None:
    """Optuna takes a file of one line for a journal that was cut short, and would add to it."""
    if path.exists():
        with open(path, "rb") as file:
            if not _JOURNAL_START.startswith(file.read(len(_JOURNAL_START))):
                raise ValueError("it holds something else")


def _suggested(trial: Trial, name: str, span: object) -> object:
    """Draw from a list of choices, or from (low, high) with any "log" after them."""
    match span:
        case list() if span:
            return span[trial.suggest_categorical(name, range(len(span)))]  # any object may be one
        case (int() as low, int() as high, *rest) if rest in ([], ["log"]) and low <= high:
            return trial.suggest_int(name, low, high, log=bool(rest))
        case (int() | float() as low, int() | float() as high, *rest) if (
            rest in ([], ["log"]) and low <= high
        ):
            return trial.suggest_float(name, low, high, log=bool(rest))
    raise InputError(
        f"space gives {span!r} for {name}. Write a list of choices, (low, high), or "
        "(low, high, 'log')."
    )


def _optuna() -> Any:
    with needing("tune", "Tuning"):
        import optuna
    return optuna
