"""Texts by their meaning, with the real encoder, and the words that explain a text."""

import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tabgrove import InputError, InputWarning, LinearClassifier, evaluate, load, scan_table
from tabgrove.fitting.rows import RowArguments
from tabgrove.table import encoders
from tabgrove.tune.folds import Folds

NAME = "sentence-transformers/all-MiniLM-L6-v2"
FILLERS = ["yesterday", "today", "again", "outside", "nearby", "there", "twice", "once", "early"]


def sentences(animals, vehicles, n_rows=200):
    rng = np.random.default_rng(0)
    y = rng.choice(["animal", "vehicle"], n_rows)
    nouns = [rng.choice((animals if each == "animal" else vehicles).split()) for each in y]
    texts = [f"We saw a {noun} {' '.join(rng.choice(FILLERS, 3))}" for noun in nouns]
    return pd.DataFrame({"note": texts}), y


TRAIN = sentences("dog cat horse sheep goat cow fox", "car bus truck tram van taxi train")
UNSEEN = sentences("wolf pig lion deer", "lorry jeep scooter tractor")


def fit(**settings):
    return LinearClassifier(n_bags=2, random_state=0, **settings).fit(*TRAIN)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    fit(text_model=NAME).save(path := tmp_path_factory.mktemp("meanings") / "m.tabgrove")
    return path


@pytest.fixture
def new_machine(monkeypatch):
    """Nothing is loaded yet, and no connection can be made."""

    def refuse(*_):
        raise AssertionError("a connection was opened")

    monkeypatch.setattr(encoders, "_networks", {})
    monkeypatch.setattr(encoders, "_embeddings", {})
    monkeypatch.setattr(socket.socket, "connect", refuse)


def test_words_that_the_fit_never_saw_are_understood_without_a_connection(
    stored, new_machine, capfd
):
    assert fit().score(*UNSEEN) < 0.8
    assert "text_model=" in capfd.readouterr().err
    model = load(stored)
    assert model.score(*UNSEEN) > 0.9
    assert_allclose(
        model.predict_proba(UNSEEN[0][:1]), model.predict_proba(UNSEEN[0])[:1], atol=1e-6
    )
    assert model.predict_proba(pd.DataFrame({"note": [None]})).shape == (1, 2)
    assert model.predict_proba(UNSEEN[0][:0]).shape == (0, 2)


def test_a_kept_file_with_an_encoder_and_vectors_predicts_as_it_did(stored):
    """The fit of `stored` has fetched the encoder."""
    folder = Path(__file__).parents[1] / "data" / "format-4" / "encoded"
    kept = json.loads((folder / "model.json").read_text())
    predictions = load(folder / "model.tabgrove").predict(pd.DataFrame(kept["rows"]))
    assert_allclose(predictions, kept["predictions"], atol=1e-3)


def test_a_missing_or_different_encoder_is_refused_and_a_moved_one_serves(
    stored, new_machine, tmp_path, monkeypatch, run
):
    about = json.loads(run(f"inspect {stored} --json").out)["columns"][0]["encoder"]
    cached = encoders._folder_of(NAME, about["revision"], download=False)
    folder = shutil.copytree(cached, tmp_path / "moved")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match=r"not on this machine.*download=True"):
        load(stored).predict(UNSEEN[0])
    model, settings = load(stored).set_params(text_model=folder), Path(folder, "config.json")
    settings.write_text(settings.read_text() + " ")
    with pytest.raises(InputError, match="is not the"):
        model.predict(UNSEEN[0])
    settings.write_text(settings.read_text()[:-1])
    assert model.score(*UNSEEN) > 0.9
    Path(folder, "modules.json").write_text('[{"type": "os.system"}]')
    with pytest.raises(InputError, match=r"needs the code os\.system"):
        fit(text_model=folder)


def test_each_text_is_encoded_once_and_only_if_there_is_time(stored, monkeypatch):
    encoded, plain = [], encoders._encoded
    monkeypatch.setattr(encoders, "_embeddings", {})
    monkeypatch.setattr(
        encoders,
        "_encoded",
        lambda network, texts, **more: encoded.extend(texts) or plain(network, texts, **more),
    )
    with pytest.warns(InputWarning, match="give a time_limit of over"):
        fit(text_model=NAME, time_limit=0.01)
    assert encoded == []
    fit(text_model=NAME)
    assert sorted(encoded) == sorted(set(TRAIN[0]["note"]))


def test_a_file_in_parts_and_a_search_use_the_encoder_too(stored, tmp_path):
    TRAIN[0].assign(kind=TRAIN[1]).to_csv(path := tmp_path / "rows.csv", index=False)
    model = LinearClassifier(n_bags=2, random_state=0, text_model=NAME)
    assert model.fit(scan_table(path), "kind").score(*UNSEEN) > 0.9
    folds = Folds.of(model, RowArguments(*TRAIN), 2)
    assert folds.read(model, 0)[0].schema.encoders


def test_a_words_effect_is_the_prediction_less_that_without_it(tmp_path):
    model, rows = (
        fit(),
        pd.DataFrame(
            {"note": ["We saw a Dog, a dog today", None, "a bus " + " ".join(map(str, range(40)))]}
        ),
    )
    explained = model.explain(rows)
    words = explained.top_words(1, "animal")
    assert words[["row", "word"]].to_numpy().tolist() == [[0, "dog"], [2, "bus"]]
    both = model.predict_proba(pd.DataFrame({"note": [rows["note"][0], "We saw a , a today"]}))
    assert words["effect"][0] == pytest.approx(both[0, 0] - both[1, 0], abs=1e-6)
    assert "(words: dog +" in explained.top(1, "animal")["reason"][0]
    X = TRAIN[0].assign(note=TRAIN[0]["note"] + " Zwingli")
    evaluate(model, X, TRAIN[1]).report(tmp_path / "page.html")
    assert "<bdi>dog</bdi>" in (page := (tmp_path / "page.html").read_text("utf-8"))
    assert "zwingli" not in page.lower()
