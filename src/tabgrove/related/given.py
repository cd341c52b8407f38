"""How a user describes a related table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

from tabgrove.databases.addresses import shown
from tabgrove.databases.opening import format_of
from tabgrove.errors import InputError
from tabgrove.model.relations import Key, Link
from tabgrove.reading.options import ReadOptions
from tabgrove.table.schema import listing


@dataclass(frozen=True, repr=False)
class Related:
    """A table whose rows say something about those of `X`. Give these to `fit`, by their names.

    Parameters
    ----------
    source : frame, path, URL or connection
        A table in memory, a file, or a database: SQLite, DuckDB or PostgreSQL.
    on : str, list or dict
        The key. A list is a key of several columns, and a dict maps our names to this table's.
    time : str or None
        The column that says when each row became known. Only earlier rows count.
    timeless : bool
        Says that all its rows were always known. A fit over time needs that or `time`, unless
        each key has one row.
    via : str or None
        The name of another related table, which has our side of the key.
    table, query : str or None
        What to read from a database. By default that is the table of this name.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, Related
    >>> from tabgrove.datasets import make_shop
    >>> shop = make_shop(300, random_state=0)
    >>> related = {"orders": Related(shop["orders"], on="customer", time="ordered")}
    >>> X, y = shop["months"][["customer", "month"]], shop["months"]["orders_again"]
    >>> model = LinearClassifier(time_column="month", column_kinds={"customer": "ignore"})
    >>> model.fit(X, y, related=related).predict_proba(shop["next"][:3], related=related).shape
    (3, 2)
    """

    source: Any
    on: str | Sequence[str] | Mapping[str, str] = ()
    time: str | None = None
    _: KW_ONLY
    timeless: bool = False
    via: str | None = None
    table: str | None = None
    query: str | None = None
    options: ReadOptions | None = None  # the command line's, for a file

    def link(self, name: str) -> Link:
        on = [self.on] if isinstance(self.on, str) else self.on
        pairs = list(on.items() if isinstance(on, Mapping) else zip(on, on, strict=True))
        if not pairs or not all(isinstance(each, str) for pair in pairs for each in pair):
            raise InputError(f"The related table {name!r} needs on=, the names of its key.")
        if self.timeless and self.time is not None:
            raise InputError(f"The related table {name!r} has a time, so it is not timeless.")
        return Link(name, self.table or name, [Key(*pair) for pair in pairs], self.time, self.via)

    def __repr__(self) -> str:
        is_named = isinstance(self.source, str | os.PathLike)
        source = repr(shown(os.fspath(self.source))) if is_named else type(self.source).__name__
        return f"Related({source}, on={self.on!r}, time={self.time!r})"


# At prediction a table may come without its keys, and a database may stand for all the tables.
Given: TypeAlias = Any


def described(related: Given) -> dict[str, Related]:
    """Check what `fit` was given. A table comes after the one that it goes through."""
    is_right = isinstance(related, Mapping) and all(
        isinstance(name, str) and isinstance(each, Related) for name, each in related.items()
    )
    if not is_right:
        raise InputError(
            "related must be a dict of names and Related tables, such as "
            "{'orders': Related(orders, on='customer', time='ordered')}."
        )
    direct = [name for name, each in related.items() if each.via is None]
    for name, each in related.items():
        if each.via not in (None, *direct):
            raise InputError(
                f"The related table {name!r} goes through {each.via!r}, but a path has two steps "
                f"at most, of which the first is one of: {listing(direct)}."
            )
    return dict(sorted(related.items(), key=lambda item: item[1].via is not None))


def sources_for(links: Sequence[Link], related: Given) -> dict[str, Related]:
    """Find each link's table among those given for a prediction."""
    if related is not None and not isinstance(related, Mapping) and format_of(related):
        related = dict.fromkeys((link.name for link in links), related)
    known = related if isinstance(related, Mapping) else {}
    if lacking := [link.name for link in links if link.name not in known]:
        raise InputError(
            f"The model needs the related table(s) {listing(lacking)}. Give related= as a dict by "
            "those names, or as the database that has them (--related)."
        )
    found = {}
    for link in links:
        given = known[link.name]
        own = given if isinstance(given, Related) else Related(given)
        found[link.name] = own if own.query or own.table else replace(own, table=link.table)
    return found
