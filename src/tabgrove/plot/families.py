"""Each family's own plots, for a fitted estimator. The families do the drawing."""

from typing import Any

from tabgrove.deepforest.estimators import DeepForestEstimator
from tabgrove.deepforest.plots import draw_growth
from tabgrove.drawing import Axes
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.node.effects import Term
from tabgrove.node.estimators import NODEEstimator
from tabgrove.node.plots import draw_effect, draw_layers, draw_roles, draw_tree
from tabgrove.tabnet.estimators import TabNetEstimator
from tabgrove.tabnet.plots import draw_masks
from tabgrove.tabpet.estimators import TabPETEstimator
from tabgrove.tabpet.graphs import ColumnGraph
from tabgrove.tabpet.plots import draw_attention, draw_graph, draw_spectrum


def masks(model: TabNetEstimator, X: Any, *, bag: int = 0, ax: Axes | None = None) -> Axes:
    """Draw each of TabNet's steps by its mean mask over the rows of `X`.

    Examples
    --------
    >>> from tabgrove import TabNetRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = TabNetRegressor(n_bags=1, random_state=0).fit(X, y)
    >>> plot.masks(model, X).has_data()
    True
    """
    _require(model, TabNetEstimator, "TabNet")
    return draw_masks(model.masks(X, bag=bag), ax)


def effect(model: NODEEstimator, term: Term, *, output: Any = None, ax: Axes | None = None) -> Axes:
    """Draw what one column, or one pair of columns, adds in an additive NODE.

    Examples
    --------
    >>> from tabgrove import NODEClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = NODEClassifier(max_interaction=1, n_bags=1, random_state=0).fit(X, y)
    >>> plot.effect(model, "income").has_data()
    True
    """
    _require(model, NODEEstimator, "NODE")
    return draw_effect(model.effects(output), term, ax)


def node_layers(model: NODEEstimator, X: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each of NODE's layers by its share of the trees' output.

    Examples
    --------
    >>> from tabgrove import NODERegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = NODERegressor(n_layers=2, n_trees=8, n_bags=1, random_state=0).fit(X, y)
    >>> plot.node_layers(model, X).has_data()
    True
    """
    _require(model, NODEEstimator, "NODE")
    return draw_layers(model.layer_contributions(X), ax)


def node_roles(
    model: NODEEstimator, X: Any, y: Any, *, qid: Any = None, bag: int = 0, ax: Axes | None = None
) -> Axes:
    """Draw NODE's trees by their importance to later layers and their share of the prediction.

    Examples
    --------
    >>> from tabgrove import NODERegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = NODERegressor(n_layers=2, n_trees=8, n_bags=1, random_state=0).fit(X, y)
    >>> plot.node_roles(model, X, y).has_data()
    True
    """
    _require(model, NODEEstimator, "NODE")
    importances = model.learned_importances(X, y, qid=qid, bag=bag)
    return draw_roles(importances, model.tree_contributions(X, bag=bag), ax)


def node_tree(
    model: NODEEstimator, tree: int = 0, *, layer: int = 0, bag: int = 0, ax: Axes | None = None
) -> Axes:
    """Draw one NODE tree's questions, and the answers that lead to its strongest leaves.

    Examples
    --------
    >>> from tabgrove import NODERegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = NODERegressor(n_bags=1, random_state=0).fit(X, y)
    >>> plot.node_tree(model).has_data()
    True
    """
    _require(model, NODEEstimator, "NODE")
    return draw_tree(model.tree_rules(tree, layer=layer, bag=bag), ax)


def cascade_growth(model: DeepForestEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw Deep Forest's held-out score after each level, and the level that was kept.

    Examples
    --------
    >>> from tabgrove import DeepForestRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = DeepForestRegressor(n_trees=10, random_state=0).fit(X, y)
    >>> plot.cascade_growth(model).has_data()
    True
    """
    _require(model, DeepForestEstimator, "Deep Forest")
    return draw_growth(model.history_, model.n_levels_, ax)


def column_graph(model: TabPETEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw the strongest edges between Tab-PET's best-connected columns.

    Examples
    --------
    >>> from tabgrove import TabPETRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = TabPETRegressor(n_bags=1, max_epochs=5, random_state=0).fit(X, y)
    >>> plot.column_graph(model).has_data()
    True
    """
    return draw_graph(_graph_of(model), ax)


def spectrum(model: TabPETEstimator, *, ax: Axes | None = None) -> Axes:
    """Draw the eigenvalues of Tab-PET's graph, and mark those that gave the encodings.

    Examples
    --------
    >>> from tabgrove import TabPETRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = TabPETRegressor(n_bags=1, max_epochs=5, random_state=0).fit(X, y)
    >>> plot.spectrum(model).has_data()
    True
    """
    return draw_spectrum(_graph_of(model), model.k_, model.laplacian, ax)


def attention(
    model: TabPETEstimator, X: Any, *, block: int = 0, bag: int = 0, ax: Axes | None = None
) -> Axes:
    """Draw one Tab-PET block's attention between columns, as a mean over heads and rows.

    Examples
    --------
    >>> from tabgrove import TabPETRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = TabPETRegressor(n_bags=1, max_epochs=5, random_state=0).fit(X, y)
    >>> plot.attention(model, X).has_data()
    True
    """
    _require(model, TabPETEstimator, "Tab-PET")
    return draw_attention(model.attention_maps(X, block=block, bag=bag), ax)


def _require(model: AnyEstimator, kind: type, family: str) -> None:
    fitted_of(model)  # raises unless it is fitted
    if not isinstance(model, kind):
        raise InputError(
            f"This plot needs a {family} model; got a {type(model).__name__}. Of a blend, give "
            "one of its members, by model.member(name)."
        )


def _graph_of(model: TabPETEstimator) -> ColumnGraph:
    _require(model, TabPETEstimator, "Tab-PET")
    if model.graph_ is None:
        raise InputError("This model has no graph, as its encoding is None. Fit it with one.")
    return model.graph_
