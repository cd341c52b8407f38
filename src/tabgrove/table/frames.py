"""The door: whatever the user passes as X becomes columns of NumPy values or of distinct cells."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from tabgrove.arrays import Array, Ints
from tabgrove.errors import CellTypeError, InputError
from tabgrove.table.cells import code_number, name_key
from tabgrove.table.conventions import Notation

Value = TypeVar("Value")

EXACT_INTEGERS = 2**53  # floats hold every whole number up to here
_MANY_COLUMNS = 1000
_ALL_FLOATS = ({np.dtype(np.float32)}, {np.dtype(np.float64)})
_FEW_ROWS = 16  # up to here, one conversion of a whole frame beats one per column
_CONTAINERS = (list, tuple, dict, set, np.ndarray, complex)


@dataclass(frozen=True)
class Cells:
    """A column of Python objects: row `i` holds `distinct[index[i]]`."""

    distinct: Sequence[Any]
    index: Ints
    declared_category: bool = False

    def map(self, function: Callable[[Any], Any], dtype: type) -> Array:
        values: Array = np.array([function(cell) for cell in self.distinct], dtype)
        return values[self.index]

    def read(
        self, function: Callable[[Any], Value], label: str, wanted: str, *, is_lenient: bool
    ) -> list[Value | None]:
        """Read each distinct cell. One that does not read is None if `is_lenient`, or an error."""
        values: list[Value | None] = [None] * len(self.distinct)
        for position, cell in enumerate(self.distinct):
            try:
                values[position] = function(cell)
            except ValueError:
                if not is_lenient and len(rows := np.flatnonzero(self.index == position)):
                    raise InputError(
                        f"{label} must hold {wanted}, but row {rows[0]} (counting from 0) has "
                        f"{cell!r}. Correct the cell, or empty it to mark it as missing."
                    ) from None
        return values

    def __len__(self) -> int:
        return len(self.index)


RawColumn: TypeAlias = Array | Cells  # arrays hold numbers, booleans, durations or zoneless dates


@dataclass(frozen=True)
class Frame:
    names: list[str] | None  # None when the columns have only positions
    n_rows: int
    n_columns: int
    values: Callable[[int], Any]  # a column as a pandas series or a NumPy array
    matrix: Any = None  # all the cells, if they came as one array or sparse matrix
    notations: Mapping[str, Notation] = field(default_factory=dict)  # how a file wrote its columns
    missing: Sequence[str] = ()  # further cells that mean missing, such as "-200"
    incomplete: Collection[str] = ()  # the columns for which some of its dicts have no key

    def name(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def column(self, position: int) -> RawColumn:
        raw = raw_column(self.values(position), f"Column {self.name(position)!r}")
        return without_codes(raw, self.missing) if self.missing else raw

    def take(self, rows: Ints) -> Self:
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(
            self, n_rows=len(rows), values=lambda i: self.values(i).take(rows), matrix=matrix
        )

    def to_container(self) -> Any:
        """Return the cells as a pandas frame, or without names as a matrix."""
        if self.names is None and self.matrix is not None:
            return self.matrix
        columns = {self.name(i): pd.Series(self.values(i)).array for i in range(self.n_columns)}
        return pd.DataFrame(columns).infer_objects()

    def block(self, rows: slice) -> Array:
        part = self.matrix[rows]
        return np.asarray(part.toarray() if sparse.issparse(part) else part)

    def holds_plain_numbers(self, positions: Ints) -> bool:
        """Whether `matrix` gives these columns as floats, with no cell that needs reading."""
        if self.matrix is None or self.missing:
            return False
        if self.matrix.dtype != object or self.n_rows > _FEW_ROWS:
            return self.matrix.dtype.kind in "biuf"
        cells = self.matrix[:, positions].flat
        return all(type(x) is float or (type(x) in (int, bool) and abs(x) < 2**63) for x in cells)


def as_frame(X: Any, *, keep_dtypes: bool = True) -> Frame:
    """Without `keep_dtypes`, a few rows may be read as plain objects, which is quicker."""
    if isinstance(X := to_pandas(X), Frame):
        return X
    if isinstance(X, pd.DataFrame):
        return _from_pandas(X, keep_dtypes)
    if sparse.issparse(X):
        _check_matrix(X)
        return _from_sparse(sparse.csr_array(X))
    if isinstance(X, list | tuple) and X and all(isinstance(row, Mapping) for row in X):
        return _from_dicts(X)
    if isinstance(X, pd.Series) and all(isinstance(label, str) for label in X.index):
        return _from_matrix(_rows_to_matrix([X.tolist()]), _names(X.index.tolist()))  # one row
    if isinstance(X, Mapping):
        if X and all(map(_is_cell, X.values())):
            return _from_matrix(_rows_to_matrix([list(X.values())]), _names(list(X)))
        return as_frame(_columns_to_pandas(X), keep_dtypes=keep_dtypes)
    if X is None or isinstance(X, str | bytes) or hasattr(X, "__fspath__"):
        raise InputError(f"X must be a table; got {X!r}. To read a file, use read_table(path).")
    if hasattr(X, "parts") and hasattr(X, "sample"):
        raise InputError(
            "This needs rows in memory. Give the table's .sample, or each of its .parts()."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    matrix = _rows_to_matrix(X) if isinstance(X, list | tuple) else np.asarray(X)
    if matrix.dtype.names and matrix.ndim == 1:
        return _from_pandas(pd.DataFrame(matrix), keep_dtypes)
    return _from_matrix(matrix, None)


def to_pandas(data: Any) -> Any:
    """Convert polars, Arrow and other Arrow-speaking data; return anything else as it is."""
    if isinstance(data, pd.DataFrame | pd.Series | pd.Index | np.ndarray | list):
        return data
    if hasattr(data, "collect") and not hasattr(data, "shape"):
        raise InputError("Got a lazy frame. Call .collect() on it first.")
    if hasattr(data, "to_arrow"):
        name, data = getattr(data, "name", None), data.to_arrow()
        if isinstance(name, str) and not hasattr(data, "column_names"):
            return _from_arrow(data).rename(name or None)
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "to_pandas"):
        import pyarrow as pa

        data = pa.table(data)
    if type(data).__module__.startswith("pyarrow"):
        return _from_arrow(data)
    return data


def _from_arrow(data: Any) -> Any:
    """Long integers beside a gap would become floats, and lose their last digits."""
    import pyarrow as pa

    has_gaps = any(each.null_count for each in getattr(data, "columns", [data]))
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()} if has_gaps else {}
    return data.to_pandas(date_as_object=False, types_mapper=exact.get)


def raw_column(values: Any, label: str) -> RawColumn:
    """One column from a pandas series or a one-dimensional array. `label` starts any error."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        distinct = [*values.cat.categories, None]  # so that the code -1 finds None
        return Cells(distinct, values.cat.codes.to_numpy() % np.intp(len(distinct)), True)
    if dtype.kind == "c":
        raise InputError(f"{label}: Complex data not supported. Split it into two real columns.")
    if isinstance(dtype, np.dtype):
        if dtype.kind in "biufMm":
            return np.asarray(values)
    elif dtype.kind in "biu" and not values.hasnans:
        return np.asarray(
            values, dtype=dtype.numpy_dtype if hasattr(dtype, "numpy_dtype") else None
        )
    elif dtype.kind in "biuf":
        floats = np.asarray(values.to_numpy(np.float64, na_value=np.nan))
        if dtype.kind == "f" or not (np.abs(floats) >= EXACT_INTEGERS).any():
            return floats
    elif dtype.kind == "M":
        moments = pd.DatetimeIndex(values)
        if moments.tz is None:
            return np.asarray(moments, "datetime64[us]")
        index, distinct = pd.factorize(moments, use_na_sentinel=False)
        return Cells(distinct, index)
    return _distinct_cells(values, label)


def are_moments(column: RawColumn) -> bool:
    """Tell whether it came with a type of dates. Those with a time zone are `Cells`."""
    if isinstance(column, Cells):
        return isinstance(column.distinct, pd.DatetimeIndex)
    return column.dtype.kind == "M"


def without_codes(column: RawColumn, codes: Sequence[str]) -> RawColumn:
    """Make the cells missing that are one of those codes, as written or as a number."""
    numbers = np.array([code_number(code) for code in codes])
    if are_moments(column):
        return column
    if isinstance(column, Cells):
        cells = (
            None if str(cell).strip() in codes or code_number(cell) in numbers else cell
            for cell in column.distinct
        )
        return replace(column, distinct=list(cells))
    if column.dtype.kind not in "iuf":
        return column
    is_code = np.isin(column, numbers.astype(column.dtype if column.dtype.kind == "f" else float))
    return np.where(is_code, np.nan, column) if is_code.any() else column


def as_cells(column: RawColumn) -> Cells:
    if isinstance(column, Cells):
        return column
    if column.dtype.kind in "biu":  # far quicker than sorting them all
        index, distinct = pd.factorize(column, sort=True)
    else:
        distinct, index = np.unique(column, return_inverse=True)
    return Cells(
        list(pd.Index(distinct)) if column.dtype.kind in "Mm" else distinct.tolist(), index
    )


def _distinct_cells(values: Any, label: str) -> Cells:
    if len(values) <= _FEW_ROWS:
        distinct, index = values.tolist(), np.arange(len(values))
    else:
        try:
            index, found = pd.factorize(values, use_na_sentinel=False)
            distinct = found.tolist()
        except (TypeError, NotImplementedError):  # an unhashable cell, reported below
            distinct, index = values.tolist(), np.arange(len(values))
    for position, cell in enumerate(distinct):
        if isinstance(cell, _CONTAINERS):
            raise CellTypeError(
                f"{label} has a {type(cell).__name__} in row {np.argmax(index == position)}. "
                "Each argument must be a string, a number, a boolean or a date: "
                "flatten the column or drop it."
            )
    return Cells(distinct, index)


def _from_pandas(frame: pd.DataFrame, keep_dtypes: bool) -> Frame:
    names = _names(frame.columns.tolist())
    if not keep_dtypes and len(frame) <= _FEW_ROWS:
        found = _from_matrix(frame.to_numpy(dtype=object), names)
    elif frame.shape[1] > _MANY_COLUMNS and set(frame.dtypes) in _ALL_FLOATS:  # iloc is slow
        found = _from_matrix(frame.to_numpy(), names)
    else:
        found = Frame(names, len(frame), frame.shape[1], lambda i: frame.iloc[:, i])
    if not (notes := frame.attrs.get("tabgrove")):
        return found
    return replace(found, notations=notes.get("written", {}), missing=notes.get("missing", ()))


def _from_dicts(rows: Sequence[Mapping[Any, Any]]) -> Frame:
    """Keys that are spelled almost alike are one column, unless some row has both."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    alike: dict[str, list[Any]] = {}
    for key in keys if any(len(row) < len(keys) for row in rows) else []:
        alike.setdefault(name_key(str(key)), []).append(key)
    first = {
        key: spellings[0]
        for spellings in alike.values()
        if len(spellings) > 1 and all(sum(x in row for x in spellings) < 2 for row in rows)
        for key in spellings
    }
    if first:
        return _from_dicts([{first.get(k, k): cell for k, cell in row.items()} for row in rows])
    found = _from_matrix(_rows_to_matrix([list(map(row.get, keys)) for row in rows]), _names(keys))
    return replace(found, incomplete={str(k) for k in keys if any(k not in row for row in rows)})


def _from_matrix(matrix: Array, names: list[str] | None) -> Frame:
    _check_matrix(matrix)
    return Frame(names, matrix.shape[0], matrix.shape[1], lambda i: matrix[:, i], matrix)


def _from_sparse(matrix: Any) -> Frame:
    by_column = cache(matrix.tocsc)

    def values(i: int) -> Array:
        cells = slice(*by_column().indptr[i : i + 2])
        column = np.zeros(matrix.shape[0], matrix.dtype)
        np.add.at(column, by_column().indices[cells], by_column().data[cells])
        return column

    return Frame(None, matrix.shape[0], matrix.shape[1], values, matrix)


def _check_matrix(matrix: Any) -> None:
    if matrix.ndim != 2:
        raise InputError(
            f"X must have rows and columns; got shape {matrix.shape}. Reshape your data: "
            "np.reshape(X, (-1, 1)) is one column, and np.reshape(X, (1, -1)) one row."
        )


def _rows_to_matrix(rows: Sequence[Any]) -> Array:
    if not rows or not all(hasattr(row, "__len__") and not isinstance(row, str) for row in rows):
        return np.empty(len(rows), object)  # not two-dimensional, which the caller reports
    matrix = np.empty((len(rows), len(rows[0])), object)
    for number, row in enumerate(rows):
        if len(row) != matrix.shape[1]:
            raise InputError(
                f"Row {number} of X has {len(row)} cells, but row 0 has {matrix.shape[1]}. "
                "Mark missing cells with None."
            )
        matrix[number] = np.fromiter(row, object, len(row))
    return matrix


def _is_cell(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def _columns_to_pandas(columns: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        return pd.DataFrame(dict(columns))
    except ValueError as error:
        raise InputError(
            "A dict as X must map names to columns of equal length, or to the cells of one row."
        ) from error


def _names(labels: list[Any]) -> list[str] | None:
    if labels == list(range(len(labels))):
        return None
    names = [str(label) for label in labels]
    if len(set(names)) < len(names):
        repeated = [name for name, times in Counter(names).items() if times > 1]
        raise InputError(f"Column names must differ, but {repeated} repeat. Rename them.")
    return names
