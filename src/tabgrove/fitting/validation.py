"""From the `validation`, `n_bags` and `time_column` settings to each bag's rows."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import warn
from tabgrove.fitting.continuing import lasting_places
from tabgrove.fitting.rows import TrainingRows
from tabgrove.table.schema import Schema
from tabgrove.targets import splits
from tabgrove.targets.samples import Sample

_MOST_HELD_OUT = 50_000  # per bag, with "auto": more rows are better spent on training
_FEWEST_LATEST = 20  # rows, which is enough for 90% intervals

Fold = tuple[Sample, Sample | None]  # training rows, held-out rows


@dataclass(frozen=True)
class Validation:
    """How the rows are to be split between training and holding out, for each bag."""

    setting: Literal["auto"] | float | splits.Splitter | None
    n_bags: int
    bags_are_free: bool  # the user left n_bags alone, so a splitter or the family may choose
    times: Floats | None  # of all the rows
    time_column: str | int | None
    is_lasting: bool = False  # a row's own cells decide its fold

    def folds(self, rows: TrainingRows, seed: int) -> list[Fold]:
        """Return each bag's rows. The user's own validation rows, if any, serve all bags."""
        train, given = rows.grouped.weighted_rows(), rows.valid
        if given is not None or self.setting is None:
            return [(train, given)] * self.n_bags
        chosen = self._splits(rows, train, seed)
        if splits.is_splitter(self.setting) and self.times is None:
            warn_of_disorder(rows.schema, train, chosen)
        return [(train.take(a), train.take(b) if len(b) else None) for a, b in chosen]

    def _splits(self, rows: TrainingRows, train: Sample, seed: int) -> list[splits.Split]:
        if splits.is_splitter(self.setting):
            chosen = splits.splitter_splits(
                self.setting, rows.everything.y, rows.everything.group, train.rows, self.times
            )
            return chosen if self.bags_are_free else chosen[-self.n_bags :]
        if isinstance(self.setting, Real):
            fraction = float(self.setting)
        else:
            in_folds = self.n_bags > 1 and self.times is None
            fraction = 1 / self.n_bags if in_folds else splits.SINGLE_BAG_FRACTION
            fraction = min(fraction, _MOST_HELD_OUT / len(train))
            if self.times is not None:
                fraction = max(fraction, min(_FEWEST_LATEST / len(train), 1 / 3))
        if self.times is not None:
            latest = splits.time_split(self.times[train.rows], fraction, self.time_column)
            return [latest] * self.n_bags
        strata, rng = rows.task.strata(train.y), np.random.default_rng(seed)
        if self.is_lasting:
            places = lasting_places(rows, train, seed)
            return splits.around_circle(places, self.n_bags, fraction, strata, train.group)
        return splits.random_splits(
            len(train), self.n_bags, fraction, strata=strata, groups=train.group, rng=rng
        )


def warn_of_disorder(schema: Schema, sample: Sample, chosen: list[splits.Split]) -> None:
    """Warn if a splitter takes later rows for later times, and no date column bears that out."""
    dates = [at for at, column in enumerate(schema.columns) if column.kind == "date"]
    if not dates or len(chosen) == 1 or not splits.look_ahead(chosen):  # one may be any hold-out
        return
    for position in dates:
        days = sample.table.numbers[sample.rows, schema.slots[position]]
        if (np.diff(days[~np.isnan(days)]) >= 0).all():
            return
    name = schema.names[dates[0]]
    warn(
        f"The splitter holds out the last rows as if they were the latest, but the rows are not in "
        f"the order of {name!r}, so the score may flatter. Sort them, or set time_column={name!r}."
    )
