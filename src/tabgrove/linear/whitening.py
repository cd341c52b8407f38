"""The correlations of the dense terms, taken out of the solver's steps.

A signal may lie in the small difference of two close columns, such as a meter's readings before
and after. Steps that only scale each weight would not reach it.
"""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.runtime.kernels import bare_kernel, kernel

_MOST_TERMS, _MOST_WORK = 1024, 1e9  # the work is rows times terms squared
_SMALLEST_PIVOT = 1e-11  # what is left of a term below this is rounding


def products_of(dense: Floats, weight: Floats) -> Floats:
    """Return the weighted sums of products of the terms, or of none if they are too many."""
    n_rows, n_terms = dense.shape
    is_cheap = n_terms <= _MOST_TERMS and n_rows * n_terms**2 <= _MOST_WORK
    products = np.zeros((n_terms * is_cheap,) * 2)
    _add_lower_products(dense, weight, products)
    return products


def root_of(products: Floats, ridges: Floats) -> Floats:
    """Return Cholesky's factor of the penalised products, scaled to a diagonal of ones."""
    root = products + np.diag(ridges[: len(products)])
    scales = np.sqrt(np.maximum(root.diagonal(), 1e-30))
    root /= np.outer(scales, scales)
    _factorise(root)
    return root


def leftovers(products: Floats) -> Floats:
    """Return each term's sum of squares, once the terms before it have explained what they can."""
    pivots = root_of(products, np.zeros(len(products))).diagonal()
    return np.asarray(pivots**2 * products.diagonal())


@bare_kernel
def whiten(root: Floats, values: Floats) -> None:
    """Solve `root @ root.T @ x = values`, in place."""
    for i in range(len(root)):
        line, total = root[i], values[i]
        for j in range(i):
            total -= line[j] * values[j]
        values[i] = total / line[i]
    for i in range(len(root) - 1, -1, -1):
        line = root[i]
        values[i] = value = values[i] / line[i]
        for j in range(i):
            values[j] -= line[j] * value


@kernel
def _add_lower_products(dense: Floats, weight: Floats, products: Floats) -> None:
    for row in range(len(dense)):
        own = dense[row]
        for i in range(len(products)):
            line, factor = products[i], np.float64(weight[row]) * own[i]
            for j in range(i + 1):
                line[j] += factor * own[j]


@kernel
def _factorise(matrix: Floats) -> None:
    """In place, and not by LAPACK, whose last digits depend on its number of threads."""
    for i in range(len(matrix)):
        line = matrix[i]
        for j in range(i + 1):
            other, total = matrix[j], line[j]
            for k in range(j):
                total -= line[k] * other[k]
            if j < i:
                line[j] = total / other[j]
            else:
                line[i] = np.sqrt(total) if total > _SMALLEST_PIVOT else 1.0
