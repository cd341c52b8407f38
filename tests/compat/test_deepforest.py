import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from tabgrove import InputError
from tabgrove.compat.deepforest import CascadeForestClassifier, CascadeForestRegressor

X, X_TEST, Y, Y_TEST = train_test_split(*load_digits(return_X_y=True), random_state=1)
QUICK = {"n_trees": 20, "max_layers": 2, "random_state": 1, "verbose": 0}


@pytest.mark.parametrize(
    "settings",
    [{"partial_mode": True, "backend": "sklearn", "bin_type": "interval"}, {"use_predictor": True}],
)
def test_a_df21_script_fits_saves_and_loads(settings, tmp_path):
    model = CascadeForestClassifier(**QUICK, **settings).fit(X, Y.astype(str))
    assert model.score(X_TEST, Y_TEST.astype(str)) > 0.96
    assert len(model) == model.n_layers_ >= 1
    assert (model.n_features_, model.n_outputs_, model.n_aug_features_) == (64, 10, 40)
    model.save(tmp_path / "model")
    model.clean()

    loaded = CascadeForestClassifier()
    loaded.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X_TEST), model.predict_proba(X_TEST))
    with pytest.raises(InputError, match="holds a DeepForestClassifier"):
        CascadeForestRegressor().load(tmp_path / "model")
    with pytest.raises(InputError, match="pickles"):
        loaded.load(tmp_path)


def test_own_estimators_and_predictor(tmp_path):
    model = CascadeForestClassifier(**QUICK)
    model.set_estimator([KNeighborsClassifier(), DecisionTreeClassifier()], n_splits=3)
    model.set_predictor(KNeighborsClassifier())
    assert model.fit(X, Y).score(X_TEST, Y_TEST) > 0.97
    assert [type(each) for each in model.get_estimator(0, 1, "custom")] == [
        DecisionTreeClassifier
    ] * 3
    with pytest.raises(InputError, match="Nothing was written"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_the_regressor_predicts_a_column_per_target():
    x, y = load_diabetes(return_X_y=True)
    model = CascadeForestRegressor(**QUICK, use_predictor=True, predictor_kwargs={"max_depth": 3})
    assert cross_val_score(model, x, y, cv=2).min() > 0.35
    assert model.fit(x, y).predict(x).shape == (442, 1)
    assert model.fit(x, np.c_[y, -y]).predict(x).shape == (442, 2)


def test_layer_importances_list_the_columns_and_then_the_class_vectors():
    x = np.random.default_rng(0).random((600, 8)) * (np.arange(8) > 0)
    model = CascadeForestRegressor(**QUICK).fit(x, x.sum(axis=1))
    first, second = map(model.get_layer_feature_importances, (0, 1))
    assert first[0] == 0 < first[1:].min()
    assert len(second) == 12
    assert second[8:].sum() > 0.6


def test_a_criterion_that_is_not_built_is_refused():
    with pytest.raises(InputError, match="criterion must be 'gini'"):
        CascadeForestClassifier(criterion="entropy").fit(X, Y)


class Prior:
    """Has only what DF21's guide asks of an estimator."""

    def fit(self, X, y):
        self.shares = np.bincount(y) / len(y)

    def predict_proba(self, X):
        return np.tile(self.shares, (len(X), 1))


def test_an_estimator_needs_only_fit_and_predict_proba():
    model = CascadeForestClassifier(**QUICK)
    model.set_estimator([Prior(), KNeighborsClassifier()], n_splits=2)
    assert model.fit(X, Y).score(X_TEST, Y_TEST) > 0.95
