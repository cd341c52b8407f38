import contextlib
import datetime as dt
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, labels_of, main_output, mixed_table
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.model_selection import KFold

from tabgrove import InputError, InputWarning, ModelFileError, NODEClassifier, load, read_table
from tabgrove.storage.modelfile import FORMAT_VERSION, read_model_file, write_model_file
from tabgrove.storage.narrowing import in_half_precision

X, SIGNAL = mixed_table()
KEPT = sorted(Path(__file__).parents[1].glob("data/format-*/*.tabgrove"))


@pytest.fixture(scope="module")
def saved(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.tabgrove"
    classifier().fit(X, labels_of(SIGNAL)).save(path)
    return path


def test_a_loaded_model_is_the_same_model(classifier, tmp_path):
    model = classifier(class_weight={True: 2.0}, column_kinds={3: "category"}).fit(X, SIGNAL > 0)
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    assert_array_equal(loaded.explain(X[:3]).values, model.explain(X[:3]).values)
    assert_frame_equal(loaded.history_, model.history_)
    assert set(vars(model)) - set(vars(loaded)) == {"oof_predictions_"}


@pytest.mark.parametrize(
    "classes",
    [
        np.array([3, 7], np.int8),
        np.array(["é", "北"]),
        np.array(["a", "b"], object),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
    ],
)
def test_labels_keep_their_type(tmp_path, classes):
    NODEClassifier(**QUICK).fit(X, classes[(SIGNAL > 0).astype(int)]).save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").classes_, classes, strict=True)


def test_settings_that_are_objects_are_left_out_with_a_warning(regressor, tmp_path):
    model = regressor(validation=KFold(2), loss="quantile", quantile=0.2).fit(X, SIGNAL)
    with pytest.warns(InputWarning, match="validation"):
        model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(X), model.predict(X))


def test_a_file_of_every_format_version_is_kept():
    versions = {path.parent.name for path in KEPT}
    assert versions == {f"format-{number + 1}" for number in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_kept_files_predict_as_they_did(path):
    model = load(path)
    predict = main_output(model)
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_allclose(predict(read_table(path.with_name("rows.csv"))), expected, atol=1e-5)


def test_kept_files_decide_and_bound_as_they_did():
    folder, threshold, first_bounds = KEPT[0].parent, 0.11032185, [[-1.43738, 0.21465]]
    rows, decided = read_table(folder / "rows.csv"), load(folder / "node-threshold.tabgrove")
    assert decided.threshold_ == pytest.approx(threshold)
    assert_array_equal(decided.predict(rows), decided.predict_proba(rows)[:, 1] >= threshold)
    bounds = load(folder / "deep-forest-intervals.tabgrove").predict_interval(rows[:1])
    assert_allclose(bounds, first_bounds, atol=1e-4)


plain = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
keys = st.sampled_from(["$array", "$float", "a", 1, None])


@given(
    st.recursive(plain, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=8)
)
def test_any_plain_state_comes_back(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("state") / "m"
    write_model_file(path, {"value": value})
    assert read_model_file(path) == {"value": value}


def test_strided_and_shared_arrays_come_back(tmp_path):
    grid = np.arange(12.0).reshape(3, 4)
    views = [grid, grid, grid.T, grid[::2, ::-1], grid[:0]]
    write_model_file(tmp_path / "m", {"arrays": views})
    for found, expected in zip(read_model_file(tmp_path / "m")["arrays"], views, strict=True):
        assert_array_equal(found, expected, strict=True)


@given(arrays(st.sampled_from(["i8", "i4", "u4", "u8", "f4", "f8"]), st.integers(0, 80)))
def test_any_array_comes_back_whatever_type_it_is_stored_in(tmp_path_factory, array):
    write_model_file(path := tmp_path_factory.mktemp("state") / "m", {"array": array})
    assert_array_equal(read_model_file(path)["array"], array, strict=True)


def test_small_whole_numbers_and_rounded_floats_take_less_room(tmp_path):
    rng = np.random.default_rng(0)
    floats = rng.standard_normal(10_000, np.float32)
    for array, most in [(rng.integers(200, size=10_000), 1), (in_half_precision(floats), 2)]:
        write_model_file(tmp_path / "m", {"array": array})
        assert (tmp_path / "m").stat().st_size < 10_000 * most + 600
    assert_allclose(in_half_precision(floats), floats, rtol=1e-3, atol=1e-7)
    assert_array_equal(in_half_precision(floats * 1e6), floats * 1e6)


@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_a_cut_or_altered_file_is_refused_or_unharmed(saved, place, cut):
    content = bytearray(saved.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0x5A
    broken = saved.with_name("broken.tabgrove")
    broken.write_bytes(content[:at] if cut else content)
    try:
        model = load(broken)
    except ModelFileError as error:
        assert "broken.tabgrove" in str(error)  # noqa: PT017
    else:  # the change hit a field of the zip that nothing reads
        assert not cut
        assert_array_equal(model.predict_proba(X), load(saved).predict_proba(X))


def arrays_in(state):
    for key, value in state.items() if isinstance(state, dict) else enumerate(state):
        if isinstance(value, np.ndarray) and value.size > 1:
            yield state, key
        elif isinstance(value, dict | list):
            yield from arrays_in(value)


def test_arrays_that_would_send_a_kernel_astray_are_refused(saved, tmp_path):
    state = read_model_file(saved)
    for holder, key in list(arrays_in(state["members"][0])):
        good = holder[key]
        bad_values = [good + 10**6, -good - 1] if good.dtype.kind == "i" else [good * np.nan]
        cut = good[:1] if len(good) > 1 else good[..., :1]
        for bad in [*bad_values, cut, np.zeros_like(good, np.float16)]:
            holder[key] = bad
            write_model_file(tmp_path / "m", state)
            with pytest.raises(ModelFileError, match="damaged"):
                load(tmp_path / "m")
        holder[key] = good


def places_in(node, path=()):
    """Of a list, only the first few items."""
    if isinstance(node, dict) and not any(key.startswith("$") for key in node):
        parts = node.items()
    else:
        parts = enumerate(node[:7]) if isinstance(node, list) else []
    return [
        place for key, part in parts for place in [(*path, key), *places_in(part, (*path, key))]
    ]


def edited(source, place, value, target):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        node = whole = json.loads(old.read("model.json"))
        for key in ("model", *place[:-1]):
            node = node[key]
        node[place[-1]] = value
        new.writestr("model.json", json.dumps(whole))
        new.writestr("arrays.safetensors", old.read("arrays.safetensors"))
    return target


ODD_VALUES = [
    "x",
    None,
    {"$float": "inf"},
    {"$float": "nan"},
    -1,
    0,
    10**9,
    [],
    {},
    {"$array": "0"},
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=500)
@given(st.sampled_from(KEPT), st.sampled_from(ODD_VALUES), st.data())
def test_an_edited_field_is_refused_or_harmless(tmp_path_factory, path, value, data):
    with zipfile.ZipFile(path) as archive:
        place = data.draw(
            st.sampled_from(places_in(json.loads(archive.read("model.json"))["model"]))
        )
    with contextlib.suppress(InputError):
        model = load(edited(path, place, value, tmp_path_factory.getbasetemp() / "edited"))
        assert np.isfinite(main_output(model)(read_table(path.with_name("rows.csv")))).all()


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("task", "scale"), "x"),
        (("task", "centre"), {"$float": "inf"}),
        (("temperature",), {"$float": "inf"}),
        (("settings", "n_jobs"), "x"),
        (("members", 0, "scale"), {"$float": "nan"}),
        (("history", "extra"), {"$values": ["<U400000000", ["a"]]}),
        (("history", "extra"), {"$values": ["<U5000", [["a"] * 100_000]]}),
    ],
)
def test_a_field_that_would_do_harm_is_refused(tmp_path, place, value):
    path = next(each for each in reversed(KEPT) if each.stem == "node-regressor")
    with pytest.raises(ModelFileError, match="damaged"):
        load(edited(path, place, value, tmp_path / "m"))


def test_foreign_and_newer_files_say_so(saved, tmp_path):
    pd.to_pickle(X, tmp_path / "pickle")
    np.savez(tmp_path / "zip.npz", a=[1])
    for name in ("pickle", "zip.npz"):
        with pytest.raises(ModelFileError, match="not a tabgrove model"):
            load(tmp_path / name)

    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "new", "w") as new:
        header = json.loads(old.read("model.json")) | {"format_version": FORMAT_VERSION + 1}
        new.writestr("model.json", json.dumps(header))
    with pytest.raises(ModelFileError, match="Upgrade"):
        load(tmp_path / "new")


def test_a_failed_save_leaves_the_earlier_file_and_no_litter(saved, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*/m'"):
        load(saved).save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
