"""Pickles that a release wrote keep opening. `data/write_pickles.py` made them."""

import gzip
import json
import pickle
from pathlib import Path

import pytest
from helpers import main_output
from numpy.testing import assert_allclose

from tabgrove import read_table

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
