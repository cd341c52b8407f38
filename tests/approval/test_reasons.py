import io

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, SMALL_NODE, labels_of, mixed_table
from numpy.testing import assert_allclose

from tabgrove import InputError, NODEClassifier, load

X, SIGNAL = mixed_table()


@pytest.fixture(scope="module")
def model():
    return NODEClassifier(**QUICK, positive_class="no").fit(X, labels_of(SIGNAL))


def test_the_positive_class_is_explained(model):
    explained = model.explain(X[:9])
    assert set(explained.top()["output"]) == {"no"}
    added = explained.to_frame().sum(axis=1) + explained.top(1)["base"]
    assert_allclose(added, model.predict_proba(X[:9])[:, 0])


def test_adverse_reasons_are_the_largest_that_raise_the_output(model):
    explained = model.explain(X[:40])
    found = explained.top(2, adverse=True)
    for row, values in explained.to_frame().iterrows():
        assert list(found.query(f"row == {row}")["column"]) == list(
            values[values > 0].nlargest(2).index
        )
    assert model.explain(X[:1], reference=X[:1]).top(adverse=True).empty


@pytest.mark.parametrize(("n_rows", "tolerance"), [(1, 1e-9), (50, 1e-9), (150, 0.01)])
def test_a_reference_gives_the_base(model, n_rows, tolerance):
    reference = X[SIGNAL > 0][:n_rows]
    explained = model.explain(X[:3], reference=reference)
    assert_allclose(
        explained.base_values[0], model.predict_proba(reference).mean(0), atol=tolerance
    )
    assert_allclose(explained.base_values + explained.values.sum(1), model.predict_proba(X[:3]))
    with pytest.raises(InputError, match="no rows"):
        model.explain(X[:3], reference=X[:0])


def test_the_command_agrees_with_python(run):
    run(f"fit train.csv --target answer --positive no {SMALL_NODE} --out m")
    X[:12].to_parquet("few.parquet")
    (reference := X[SIGNAL > 0][:5]).to_parquet("good.parquet")
    written = run("explain m few.parquet --adverse --reference good.parquet --top 7").out
    reasons = pd.read_csv(io.StringIO(written)).filter(like="reason").to_numpy(object).ravel()
    expected = load("m").explain(X[:12], reference).top(7, adverse=True)["reason"]
    assert list(reasons[~pd.isna(reasons)]) == list(expected)
    assert len(expected) < np.size(reasons)
