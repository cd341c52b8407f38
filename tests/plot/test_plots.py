import numpy as np
import pytest
from helpers import FOREST, QUICK, TABNET, TABPET, labels_of, mixed_table
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.inspection import partial_dependence
from sklearn.metrics import confusion_matrix

from tabgrove import (
    DeepForestClassifier,
    InputError,
    NODERegressor,
    TabNetRegressor,
    TabPETRegressor,
    plot,
)

X, SIGNAL = mixed_table(150)
LABELS = labels_of(SIGNAL)


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def node():
    return NODERegressor(**QUICK, n_layers=2).fit(X, SIGNAL)


def ticks(ax):
    return [each.get_text() for each in ax.get_yticklabels()]


def test_importances_and_one_rows_explanation(node, ax):
    assert plot.importances(node, 2, ax=ax) is ax
    assert set(ticks(ax)) == {"size", "colour"}
    explained = node.explain(X[:3])
    bars = plot.explanation(explained, 2, n=3, ax=Figure().add_subplot()).patches
    assert sum(bar.get_width() for bar in bars) == pytest.approx(explained.values[2].sum())


def test_partial_dependence_is_scikit_learns(node, ax):
    x, y = plot.partial_dependence(node, X, "size", ax=ax).lines[0].get_data()
    expected = partial_dependence(node, X, ["size"], custom_values={"size": x})["average"][0]
    assert_allclose(y, expected, atol=1e-5)
    by_level = plot.partial_dependence(node, X, "colour", ax=Figure().add_subplot())
    assert ticks(by_level)[by_level.lines[0].get_xdata().argmax()] == "red"


def test_learning_curves_have_a_line_per_bag(node, ax):
    lines = plot.learning_curves(node, ax=ax).lines
    assert_allclose(
        lines[1].get_ydata(), node.history_.query("bag == 1 and stage == 'epoch'")["val_score"]
    )


def test_calibration_confusion_and_residuals():
    rng, axes = np.random.default_rng(0), Figure().subplots(3)
    p = rng.random(20_000)
    y = rng.random(20_000) < p**2
    said, seen = plot.calibration(y, np.c_[1 - p, p], [False, True], ax=axes[0]).lines[1].get_data()
    assert_allclose(seen, np.square(said), atol=0.03)
    counts = [
        int(text.get_text().replace(",", ""))
        for text in plot.confusion(y, p > 0.5, ax=axes[1]).texts
    ]
    assert counts == confusion_matrix(y, p > 0.5).ravel().tolist()
    assert_allclose(plot.residuals(p + 2, p, ax=axes[2]).lines[1].get_ydata(), 2)


def test_a_node_trees_rules_give_its_output():
    model = NODERegressor(**QUICK | {"n_trees": 1, "depth": 2, "max_epochs": 0, "n_bags": 1})
    model.set_params(random_state=1)  # a level tries only some columns, and these must be there
    y = 2.0 * (X["colour"] == "red") + (X["size"] > 0.5)
    questions, leaves = model.fit(X, y).tree_rules()
    assert questions["question"][0] == "colour is red"
    assert float(questions["question"][1].removeprefix("size > ")) == pytest.approx(0.5, abs=0.1)
    assert leaves.sort_values("prediction").iloc[[0, -1], :2].to_numpy().tolist() == [
        ["no"] * 2,
        ["yes"] * 2,
    ]
    assert model.selectors().idxmax(axis=1).tolist() == ["colour", "size"]
    assert ticks(plot.node_tree(model, ax=Figure().add_subplot())) == questions["question"].tolist()


def test_a_cascades_paths_end_in_its_prediction(ax):
    model = DeepForestClassifier(**FOREST | {"n_bags": 1}, final_estimator="extra").fit(X, LABELS)
    predictions, questions, columns = model.paths(X)
    assert_allclose(predictions[:, -1], model.predict_proba(X))
    assert_allclose(questions.sum(axis=2), 1)
    asked = dict(zip(columns, questions[:, 0].mean(axis=0), strict=True))
    assert asked["size"] > 1.5 * asked["noise"]
    assert questions[:, 0, -1].max() == 0 < questions[:, 1, -1].min()
    assert plot.cascade_growth(model, ax=ax).lines[1].get_xdata()[0] == model.n_levels_


def test_nodes_roles_have_a_point_for_each_tree_and_a_mean_for_each_layer(node):
    trees, layers = plot.node_roles(node, X, SIGNAL, ax=Figure().subplots()).collections
    assert_allclose(trees.get_offsets()[:, 0], 100 * node.tree_contributions(X))
    assert layers.get_offsets()[1, 1] == 0  # nothing reads the last


def test_each_familys_own_plots_name_its_columns(node):
    axes = iter(Figure().subplots(5))
    assert ticks(plot.node_layers(node, X, ax=next(axes))) == ["layer 0", "layer 1"]
    tabnet, tabpet = (
        TabNetRegressor(**TABNET).fit(X, SIGNAL),
        TabPETRegressor(**TABPET).fit(X, SIGNAL),
    )
    assert_allclose(
        plot.masks(tabnet, X, ax=next(axes)).collections[0].get_array().sum(axis=0), 1, atol=1e-4
    )
    assert {text.get_text() for text in plot.column_graph(tabpet, ax=next(axes)).texts} == set(X)
    assert len(plot.spectrum(tabpet, ax=next(axes)).lines[1].get_xdata()) == 2 * tabpet.k_
    assert ticks(plot.attention(tabpet, X, ax=next(axes))) == ["CLS"]
    with pytest.raises(InputError, match="needs a TabNet model"):
        plot.masks(node, X)
