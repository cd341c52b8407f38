import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm, rankdata

from tabgrove.inputs.encoder import InputEncoder
from tabgrove.inputs.target_means import cross_fitted_means, level_means
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.targets.samples import Sample


def fitted(X, scaling="quantile"):
    schema, n = Schema.learn(as_frame(X)), len(X)
    y = np.random.default_rng(0).normal(size=(n, 1))
    sample = Sample(schema.encode(as_frame(X)), np.arange(n), y, np.ones(n, np.float32))
    encoder = InputEncoder.fit(sample, scaling)
    inputs = encoder.training_inputs(sample, np.random.default_rng(0))
    return inputs, lambda rows: encoder.transform(schema.encode(as_frame(rows)))


def test_numbers_become_normal_scores_of_their_ranks():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(0, 3, 5000), rng.poisson(2, 5000)]
    inputs, transform = fitted(X)
    shares = (rankdata(X, axis=0) - 0.5) / 5000
    # Values that are not shared are pooled in threes, which moves a rank by one or two.
    is_inner = np.abs(shares - 0.5) < 0.497
    assert_allclose(inputs[is_inner], norm.ppf(shares)[is_inner], atol=0.05)
    assert_allclose(norm.cdf(inputs[~is_inner]), shares[~is_inner], atol=3 / 5000)
    assert_array_equal(transform([[-1, 0.5], [1e99, 99]])[:, 0], np.sort(inputs[:, 0])[[0, -1]])
    assert_allclose(
        transform([[0, 0.5]])[0, 1], transform([[0, 0], [0, 1]])[:, 1].mean(), atol=1e-6
    )


def test_scaling_can_be_turned_off_and_gaps_get_a_flag():
    inputs, _ = fitted(np.array([[5.0, 1], [np.nan, 1], [-2, 1]] * 3), scaling=None)
    assert_array_equal(inputs, [[5, 0], [0, 1], [-2, 0]] * 3)


def test_an_unseen_category_is_no_seen_one():
    _, transform = fitted(pd.DataFrame({"two": list("ababab"), "three": list("abcabc")}))
    seen = transform([{"two": a, "three": b} for a, b in zip("aba", "abc", strict=True)])
    unseen = transform([{"two": "z", "three": "z"}])[0]
    assert unseen[0] == seen[:2, 0].mean()
    assert not unseen[1:].any()


def test_level_means_are_shrunk_and_no_row_sees_its_own_target():
    codes, y = np.array([0] * 10 + [1] * 30), np.array([4.0] * 10 + [0.0] * 30)[:, None]
    assert_allclose(level_means(codes, 3, y, np.ones(40))[:, 0], [3 * 10 / 20, -1 * 30 / 40, 0])

    changed = np.r_[[[99.0]], y[1:]]
    before, after = (
        cross_fitted_means(
            codes, 3, each, Sample(None, None, each, np.ones(40)), np.random.default_rng(0), 10
        )
        for each in (y, changed)
    )
    assert before[0] == after[0]
    assert not np.allclose(before[1:], after[1:])
