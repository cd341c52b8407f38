import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, labels_of, mixed_table
from numpy.testing import assert_allclose

from tabgrove import InputError, NODEClassifier
from tabgrove.datasets import make_syn
from tabgrove.model import shapley
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema

X, SIGNAL = mixed_table()
X_NEW = mixed_table(30, seed=1)[0]


@pytest.mark.parametrize("cells_at_once", [50, 10**6])
def test_values_are_exact_shapley_values_up_to_pairwise_interactions(monkeypatch, cells_at_once):
    monkeypatch.setattr(shapley, "_CELLS_AT_ONCE", cells_at_once)
    x, b = np.random.default_rng(0).integers(0, 3, (2, 5, 4)).astype(float)
    table, background = (Schema.learn(as_frame(x)).encode(as_frame(rows)) for rows in (x, b))

    def predict(table):
        return (3 * table.numbers[:, 0] + table.numbers[:, 1] * table.numbers[:, 2])[:, None]

    values, base = shapley.shapley_values(predict, table, background)

    moved, middle = x[:, None] - b, (x[:, None] + b) / 2
    expected = [3 * moved[..., 0], moved[..., 1] * middle[..., 2], moved[..., 2] * middle[..., 1]]
    assert_allclose(values[:, :3, 0], np.mean(expected, axis=2).T, atol=1e-6)
    assert not values[:, 3].any()
    assert base == pytest.approx(predict(background).mean())


@pytest.mark.parametrize("y", [labels_of(SIGNAL), pd.qcut(SIGNAL, 3, labels=list("abc"))])
def test_base_plus_values_is_the_probability(classifier, y):
    model = classifier().fit(X, y)
    found = model.explain(X_NEW[X_NEW.columns[::-1]])
    assert found.values.shape == (30, 7, y.nunique())
    assert found.feature_names == list(X.columns)
    assert_allclose(
        found.base_values + found.values.sum(axis=1), model.predict_proba(X_NEW), atol=1e-9
    )
    assert_allclose(found.base_values[0], model.predict_proba(X).mean(axis=0), atol=0.07)
    assert_allclose(model.explain(X_NEW[7:8]).values[0], found.values[7], atol=1e-12)


def test_the_columns_that_make_the_signal_get_the_credit(regressor):
    model = regressor().fit(X, SIGNAL)
    found = model.explain(X_NEW)
    total = found.base_values[:, 0] + found.to_frame().sum(axis=1)
    assert_allclose(total, model.predict(X_NEW))
    assert np.corrcoef(found.to_frame()["size"], X_NEW["size"])[0, 1] > 0.97
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[:2].min() > 0.3 > 0.05 > model.feature_importances_[2:].max()


def test_top_lists_the_largest_contributions_with_their_cells(classifier):
    found = classifier().fit(X, labels_of(SIGNAL)).explain(X_NEW)
    best = found.top(2).query("rank == 1")
    assert best["column"].tolist() == found.to_frame("yes").abs().idxmax(axis=1).tolist()
    assert best["value"].tolist() == [
        X_NEW.loc[row, name] for row, name in enumerate(best["column"])
    ]
    assert_allclose(found.to_frame("no"), -found.to_frame(), atol=1e-12)
    with pytest.raises(InputError, match="output must be one of"):
        found.top(output="maybe")


def test_reasons_are_in_words_and_shap_can_plot_them():
    import shap
    from matplotlib import pyplot

    found = NODEClassifier(**QUICK).fit(X, labels_of(SIGNAL)).explain(X_NEW)
    line = found.top(7).query("column == 'colour'").iloc[0]
    assert line["reason"].startswith(
        f"colour = {X_NEW['colour'][0]}, {line['contribution']:+.1f}"[:-2]
    )
    assert (line["output"], line["scale"], line["base"]) == (
        "yes",
        "probability",
        found.base_values[0, 1],
    )

    pyplot.switch_backend("agg")
    for draw, given in (
        (shap.plots.beeswarm, found.to_shap()),
        (shap.plots.waterfall, found.to_shap()[0]),
    ):
        pyplot.figure()
        labels = [each.get_text() for each in draw(given, show=False).get_yticklabels()]
        assert any(
            "colour" in text
            for text in labels + [t.get_text() for t in pyplot.gcf().axes[0].get_yticklabels()]
        )
    pyplot.close("all")


def test_explanations_follow_the_columns_that_matter_for_each_row():
    """In Syn6 the sign of x11 chooses between two sets of columns."""
    rows, y, _, relevant = make_syn(6, 4000, random_state=0)
    model = NODEClassifier(n_bags=1, random_state=0, verbose=0).fit(rows, y)
    sizes = model.explain(rows[:100]).to_frame().abs().to_numpy()
    assert sizes[relevant[:100]].mean() > 2 * sizes[~relevant[:100]].mean()
    assert sizes[:, :2].sum() < 0.05 * sizes.sum()  # these never matter


def test_a_wide_table_is_explained_in_as_few_steps_as_a_narrower_one():
    x = np.random.default_rng(0).normal(size=(3, 5000))
    table, n_predicted = Schema.learn(as_frame(x)).encode(as_frame(x)), []
    slopes = np.r_[3, -2, np.full(4998, 1e-4)]

    def predict(rows):
        n_predicted.append(len(rows))
        return rows.numbers @ slopes[:, None]

    values, base = shapley.shapley_values_of_wide(predict, table.take([0]), table, abs(slopes))
    assert_allclose(values[0, :2, 0], ((x[0] - x.mean(axis=0)) * slopes)[:2], atol=1e-4)
    assert_allclose(values.sum() + base, x[0] @ slopes, atol=1e-4)
    assert sum(n_predicted) < 5000
