import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tabgrove.inputs.bins import Cuts
from tabgrove.inputs.quantiles import band_ends, even_marks, kept_values

COUNTS = st.lists(st.integers(1, 10**6), min_size=2, max_size=60).map(np.array)


@pytest.mark.parametrize(("n_values", "n_marks"), [(1000, 11), (997, 24)])
def test_marks_of_distinct_values_are_numpys_quantiles(n_values, n_marks):
    levels = np.linspace(0, 1, n_marks) - 1e-12
    expected = np.quantile(np.arange(n_values), levels.clip(0), method="inverted_cdf")
    assert_array_equal(even_marks(np.ones(n_values, int), n_marks), expected)


@given(COUNTS, st.integers(2, 70), st.booleans())
def test_both_ends_are_kept_and_no_band_is_empty(counts, most, has_scale):
    scale = np.arange(len(counts)) ** 3.0 if has_scale else None
    kept, ends = kept_values(counts, most, scale), band_ends(counts, most, scale)
    assert (kept[0], kept[-1]) == (0, len(counts) - 1)
    assert len(kept) <= most
    assert 1 <= len(ends) < most
    assert (np.diff([-1, *ends, len(counts) - 1]) > 0).all()


def test_a_very_common_value_leaves_the_bands_to_the_others():
    assert len(band_ends(np.r_[100_000, np.ones(1000, int)], 32)) >= 29


def test_a_scale_gives_a_thin_tail_marks_of_its_own():
    values, counts = np.r_[np.linspace(0, 1, 990), np.linspace(2, 100, 10)], np.ones(1000, int)
    assert np.count_nonzero(kept_values(counts, 30) >= 990) == 1
    assert np.count_nonzero(kept_values(counts, 30, values) >= 990) >= 8


@given(st.integers(0, 99), st.integers(2, 255))
def test_a_numbers_bin_counts_the_cuts_below_it(seed, most):
    x = np.random.default_rng(seed).lognormal(size=(700, 3)).round(2).astype(np.float32)
    x[:, 2] = 1
    cuts = Cuts.fit(x, most)
    x[: len(cuts.places[0]), 0] = cuts.places[0]
    expected = [(x[:, [i]] > own).sum(axis=1) for i, own in enumerate(cuts.places)]
    assert_array_equal(cuts.transform(x), expected)
