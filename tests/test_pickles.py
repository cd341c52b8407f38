"""Pickles that a release wrote keep opening. `data/write_pickles.py` made them."""

import gzip
import json
import pickle
import pickletools
from decimal import Decimal
from pathlib import Path

import pytest
from helpers import QUICK, main_output, mixed_table
from numpy.testing import assert_allclose, assert_array_equal

from tabgrove import ModelFileError, NODEClassifier, read_table
from tabgrove.storage import modelfile

DATA = Path(__file__).parent / "data"
KEPT = sorted(DATA.glob("pickles/*/*.pickle.gz"))
ROWS = read_table(DATA / "format-1" / "rows.csv")


def name_of(path):
    return path.name.removesuffix(".pickle.gz")


def opened(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def outputs_of(model, name):
    on_numbers = name in ("scanner", "df21", "pytorch-tabnet")
    rows = ROWS[["size", "member"]].to_numpy(float) if on_numbers else ROWS
    return (model.transform if name == "scanner" else main_output(model))(rows)


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{name_of(path)}")
def test_kept_pickles_predict_as_they_did_and_pickle_again(path):
    expected = json.loads(path.with_name("predictions.json").read_text())[name_of(path)]
    for model in (opened(path), pickle.loads(pickle.dumps(opened(path)))):
        assert_allclose(outputs_of(model, name_of(path)), expected, atol=1e-5)


def test_an_old_pickle_has_its_views_and_can_be_saved_and_fitted_again(tmp_path):
    blend = opened(DATA / "pickles/4adefda/auto-tab-pet.pickle.gz")
    assert blend.member("tab-pet").graph_.columns == list(ROWS)
    assert len(blend.oof_predictions_) == 200
    blend.save(tmp_path / "m")
    assert blend.fit(*mixed_table(100)).oof_predictions_.shape == (100,)


def test_a_new_pickle_names_no_class_of_ours_but_the_estimator(regressor):
    model = regressor().fit(*mixed_table())
    model.note = "the user's own"
    content = pickle.dumps(model)
    texts = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str)}
    assert {text for text in texts if text.startswith("tabgrove.")} == {type(model).__module__}
    copy = pickle.loads(content)
    assert vars(copy).keys() == vars(model).keys()
    assert_array_equal(copy.predict_interval(ROWS), model.predict_interval(ROWS))
    assert_array_equal(copy.oof_predictions_, model.oof_predictions_)


def test_a_pickle_holds_labels_that_a_model_file_cannot():
    X, signal = mixed_table()
    labels = [Decimal(int(each)) for each in signal > 0]
    model = NODEClassifier(**QUICK).fit(X, labels)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X), strict=True)


def test_a_pickle_from_a_later_release_says_so(monkeypatch):
    X, signal = mixed_table()
    content = pickle.dumps(NODEClassifier(**QUICK).fit(X, signal > 0))
    monkeypatch.setattr(modelfile, "FORMAT_VERSION", modelfile.FORMAT_VERSION - 1)
    with pytest.raises(ModelFileError, match="Upgrade tabgrove"):
        pickle.loads(content)
