"""LibSVM: a label, or several, and then the features that are not zero."""

import io
import re

import numpy as np
import pandas as pd

from tabgrove import limits
from tabgrove.arrays import Array
from tabgrove.errors import InputError
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.result import Reading
from tabgrove.runtime.memory import require_memory
from tabgrove.table.frames import EXACT_INTEGERS

_NUMBER = rb"(?:[-+]?(?:nan|inf(?:inity)?)|[-+\d.e]++)"
_LABELS = rb"%s(?:,%s)*+" % (_NUMBER, _NUMBER)
_END = rb"[ \t]*+(?:#[^\n]*+)?(?:\r?\n|$)"
# Lines with only a comment or a label may come before the first with features.
LIBSVM = re.compile(
    rb"(?i)(?:[ \t]*+(?:%s)?%s)*+[ \t]*+%s(?:[ \t]++(?:qid|\d++):%s)++%s"
    % (_LABELS, _END, _LABELS, _NUMBER, _END)
)
_SEVERAL_LABELS = re.compile(rb"(?m)^[ \t]*[-+\d.e]+,")
_AS_SPARSE = "Load it as a sparse matrix, with scikit-learn."


def read_libsvm(content: bytes, path: str, options: ReadOptions) -> Reading:
    """The columns are `label` or each `label_N`, any `qid`, and `feature_N` as numbered there."""
    from sklearn.datasets import load_svmlight_file

    has_several = _SEVERAL_LABELS.search(content) is not None
    try:
        matrix, labels, queries = load_svmlight_file(
            io.BytesIO(content), query_id=True, zero_based=True, multilabel=has_several
        )
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is not valid LibSVM: {error} Correct that line.") from error
    if (width := matrix.shape[1]) > limits.MOST_COLUMNS:
        raise InputError(
            f"{path} has {width:,} features, over {limits.MOST_COLUMNS:,}. {_AS_SPARSE}"
        )
    if len(queries) not in (0, len(labels)):
        raise InputError(
            f"{path}: only {len(queries)} of {len(labels)} lines have a qid. Give each one."
        )
    require_memory(16.0 * len(labels) * width, path, _AS_SPARSE)
    names = [f"feature_{i}" for i in range(0 if 0 in matrix.indices else 1, width)]
    features = pd.DataFrame(matrix[:, width - len(names) :].toarray(), columns=names)
    # A later file may never mention the last features.
    absent = [name for name in options.expected if name not in features]
    later = [name for name in absent if re.fullmatch(r"feature_\d+", name)]
    first = _indicators(labels, path) if has_several else {"label": _whole_if_possible(labels)}
    first |= {"qid": queries} if len(queries) else {}
    parts = pd.DataFrame(first), features, pd.DataFrame(0.0, features.index, later)
    return Reading(pd.concat(parts, axis=1))


def _whole_if_possible(labels: Array) -> Array:
    is_whole = (np.abs(labels) < EXACT_INTEGERS).all() and (labels % 1 == 0).all()
    return labels.astype(np.int64) if is_whole else labels


def _indicators(labels: list[tuple[float, ...]], path: str) -> dict[str, Array]:
    distinct = sorted({label for own in labels for label in own})
    require_memory(8.0 * len(labels) * len(distinct), path, _AS_SPARSE)
    found = {label: np.zeros(len(labels), np.int64) for label in distinct}
    for row, own in enumerate(labels):
        for label in own:
            found[label][row] = 1
    return {f"label_{label:.15g}": column for label, column in found.items()}
