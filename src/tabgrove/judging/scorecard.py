"""`evaluate` in Python, and the object that it returns."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import pandas as pd

from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of, table_of
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.fitting.rows import RowArguments, refuse_other_order
from tabgrove.judging.scoring import on_held_out_rows, on_new_rows
from tabgrove.judging.tallying import Truth
from tabgrove.model.drift import rows_checksum
from tabgrove.related.given import Given
from tabgrove.report import summaries
from tabgrove.report.results import Evaluation, Subject
from tabgrove.report.showing import Part, Shown
from tabgrove.runtime.threads import using_cores
from tabgrove.table.frames import Frame
from tabgrove.table.schema import find_column, loose_matches
from tabgrove.table.table import Table


@dataclass(frozen=True, repr=False, eq=False)
class Scorecard(Shown):
    """What `evaluate` found. It prints as the command does, and its tables are frames.

    Attributes
    ----------
    scores : frame
        For each score its `value`, the `low` and `high` ends of a 95% interval, and the `baseline`.
    classes, segments : frame
        The same for each of many classes or labels, and for each value or band of `by`.
    curve : frame
        The precision-recall curve: `threshold`, `alert_rate`, `precision` and `recall`.
    lift, tenths, baselines : frame
        A classifier's lift, a regressor's means by tenths, and the scores without a model.
    totals : series
        The `actual` and the `predicted` one.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, evaluate
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1500, random_state=0)
    >>> y = X.pop("outcome")
    >>> card = evaluate(LinearClassifier().fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    >>> list(card.curve)
    ['threshold', 'alert_rate', 'precision', 'recall']
    """

    _found: Evaluation
    _model: AnyEstimator
    _subject: Subject

    @property
    def scores(self) -> pd.DataFrame:
        return _scores(self._found)

    @property
    def classes(self) -> pd.DataFrame:
        return _stacked(self._found.classes, "class")

    @property
    def segments(self) -> pd.DataFrame:
        return _stacked(self._found.segments, "segment")

    @property
    def curve(self) -> pd.DataFrame:
        return pd.DataFrame(self._found.curve)

    @property
    def lift(self) -> pd.DataFrame:
        return pd.DataFrame(self._found.lift)

    @property
    def tenths(self) -> pd.DataFrame:
        return pd.DataFrame(self._found.tenths)

    @property
    def baselines(self) -> pd.DataFrame:
        return pd.DataFrame(self._found.baselines).T

    @property
    def totals(self) -> pd.Series:
        return pd.Series(self._found.totals, dtype=float)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write a page about the model and these scores. It holds none of the rows."""
        from tabgrove.report.sections import write_fit

        write_fit(path, self._subject, [], self._model, self._found)

    def _parts(self) -> list[Part]:
        return summaries.of_evaluation(self._found)


def evaluate(
    model: AnyEstimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    by: Any = None,
    groups: Any = None,
    qid: Any = None,
    related: Given = None,
    out_of_fold: bool = False,
) -> Scorecard:
    """Score a fitted model on labelled rows that it has not seen.

    Parameters
    ----------
    by : str, array or None
        A column of `X`, or a value for each row. Each segment is also scored by itself.
    groups : array or None
        Rows that the intervals resample together. By default, by any key that the fit found.
    qid : array or None
        Each row's query, for a ranker.
    out_of_fold : bool
        The rows are those of the fit, in their order. Score what was predicted for each while it
        was held out.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, evaluate
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> card = evaluate(LinearClassifier().fit(X, y), X, y, by="purpose", out_of_fold=True)
    >>> bool(card.scores.loc["roc_auc", "low"] > 0.5)
    True
    """
    fitted = fitted_of(predictor(model, "evaluate"))
    if (fitted.task.kind == "ranking") != (qid is not None):
        raise InputError("qid names each row's query: a ranker needs it, and no other model.")
    for name, vector in {"by": by, "groups": groups}.items():
        refuse_other_order(RowArguments(X, y, sample_weight, qid, vector), name)
    frame = family_of(model).as_frame(X := model.join(X, related))
    if frame.n_rows == 0:
        raise InputError("X has no rows to score.")
    key = fitted.group_column
    if (
        groups is None
        and key
        and (key in (names := frame.names or []) or loose_matches([key], names))
    ):
        groups = _column(frame, key, "The model")
    segments = _column(frame, by, "by") if isinstance(by, str) else by
    truth, table = Truth(y, sample_weight, groups, qid, segments), table_of(model, X)
    if out_of_fold:
        _require_training_rows(model, table)
        found = on_held_out_rows(model, [(X, len(table), truth)])
    else:
        with using_cores(model.n_jobs):
            found = on_new_rows(model, [(X, table, fitted.predict(table), truth)], "these rows")
    return Scorecard(found, model, subject_of(model, frame, "in Python"))


def predictor(model: object, name: str) -> AnyEstimator:
    if not isinstance(model, Estimator):
        raise InputError(
            f"{name} needs one of tabgrove's fitted models; got {type(model).__name__}. Of a "
            "search, give its best_estimator_, and for a file use tabgrove.load."
        )
    return model


def subject_of(model: AnyEstimator, frame: Frame, place: str) -> Subject:
    """Keep a few of the rows, from which a report draws the columns' effects."""
    fitted = fitted_of(model)
    subject = Subject.of(", ".join(fitted.task.names or ["the target"]), frame, fitted.schema)
    return replace(subject, reading=f"The task is {fitted.task.kind}. It was scored {place}.")


def _require_training_rows(model: AnyEstimator, table: Table) -> None:
    if not hasattr(model, "oof_predictions_"):
        raise InputError("A model file has no out-of-fold predictions. Score it on new rows.")
    fitted = fitted_of(model)
    checksum = fitted.profile and fitted.profile.checksum
    is_other = checksum and checksum != rows_checksum(fitted.schema, table, fitted.task.exposure)
    if is_other or len(table) != len(model.oof_predictions_):
        raise InputError("out_of_fold needs the very rows of the fit. For others, leave it out.")


def _column(frame: Frame, name: str, setting: str) -> pd.Series:
    names = [frame.name(position) for position in range(frame.n_columns)]
    return pd.Series(frame.values(find_column(name, names, setting)), name=name).infer_objects()


def _scores(found: Evaluation) -> pd.DataFrame:
    lines = {name: asdict(each) for name, each in found.scores.items()}
    return pd.DataFrame.from_dict(lines, orient="index").rename_axis("score")


def _stacked(parts: list[Evaluation], level: str) -> pd.DataFrame:
    tables = {part.source: _scores(part).assign(rows=part.rows) for part in parts}
    return pd.concat(tables, names=[level]) if tables else pd.DataFrame()
