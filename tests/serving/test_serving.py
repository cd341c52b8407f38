"""A model at work: one row at a time, in a web service, and in MLflow."""

import json
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import AUTO, MEMBERS, MLP, QUICK, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal

import tabgrove.mlflow
from tabgrove import AutoClassifier, InputError, NODERegressor, load

ROOT = Path(__file__).parents[2]
SERVING = ROOT / "examples" / "serving"
X, SIGNAL = mixed_table()
ROW = {
    "size": 0.5,
    "colour": "red",
    "noise": None,
    "count": 3,
    "member": True,
    "town": "town 2",
    "joined": "2021-03-04",
}


@pytest.fixture(scope="module")
def blend():
    members = [*MEMBERS, "linear", {"family": "mlp"} | MLP]
    return AutoClassifier(**AUTO | {"members": members}, prune=False).fit(X, labels_of(SIGNAL))


def test_a_dict_is_one_row_and_threads_do_not_mix_rows_up(classifier):
    model = classifier().fit(X, labels_of(SIGNAL))
    with ThreadPoolExecutor(8) as pool:
        found = np.vstack([*pool.map(model.predict_proba, X[:200].to_dict("records"))])
    assert_allclose(found, model.predict_proba(X[:200]), rtol=0)
    assert_array_equal(model.explain(ROW).values, model.explain([ROW]).values)


def test_the_example_service_answers_and_refuses(blend, tmp_path, monkeypatch):
    blend.save(tmp_path / "m")
    monkeypatch.setenv("MODEL", str(tmp_path / "m"))
    client = TestClient(runpy.run_path(str(SERVING / "service.py"))["app"])
    answer = client.post("/predict?reasons=2", json=ROW).json()
    assert answer["probabilities"]["yes"] == blend.predict_proba(ROW)[0, 1]
    assert answer["reasons"][0].startswith("colour = red, +")
    for wrong, message in [({"size": "big"}, "'size' must hold"), ({"town": [1]}, "has a list")]:
        refused = client.post("/predict", json=ROW | wrong)
        assert refused.status_code == 422
        assert message in refused.json()["detail"]


def test_mlflow_keeps_the_model_file_and_serves_the_chosen_method(blend, tmp_path):
    tabgrove.mlflow.save_model(blend, tmp_path / "saved", pyfunc_predict_fn="predict_proba")
    own = load(tmp_path / "saved" / "data" / "model.tabgrove")
    served = mlflow.pyfunc.load_model(str(tmp_path / "saved"))
    for found in (own.predict_proba, tabgrove.mlflow.load_model(tmp_path / "saved").predict_proba):
        assert_array_equal(found(X), blend.predict_proba(X))
    assert_array_equal(served.predict(X), blend.predict_proba(X))
    assert "tabgrove==" in (tmp_path / "saved" / "requirements.txt").read_text()

    regressor = NODERegressor(**QUICK).fit(X, SIGNAL)
    with pytest.raises(InputError, match="pyfunc_predict_fn must be one of"):
        tabgrove.mlflow.save_model(regressor, tmp_path / "m", pyfunc_predict_fn="predict_proba")
    with pytest.raises(InputError, match="was not logged by"):
        tabgrove.mlflow.load_model(tmp_path / "saved" / "data")


def test_mlflow_takes_parameters_and_the_rows_that_the_model_takes(tmp_path):
    from mlflow.pyfunc.scoring_server import invocations

    model = NODERegressor(**QUICK).fit(X, SIGNAL)
    rows = json.loads(
        X[X["noise"].isna() | X["town"].isna()][:3].to_json(orient="records", date_format="iso")
    )
    for name, options in {"plain": {}, "shown": {"input_example": X.dropna()[:2]}}.items():
        options |= {"pyfunc_predict_fn": "predict_interval", "model_config": {"owner": "sales"}}
        tabgrove.mlflow.save_model(model, tmp_path / name, **options)
        served = mlflow.pyfunc.load_model(str(tmp_path / name))
        assert served.model_config["owner"] == "sales"
        assert_array_equal(served.predict(X, {"coverage": 0.5}), model.predict_interval(X, 0.5))
        for key, given in (
            *((key, rows) for key in ("inputs", "instances", "dataframe_records")),
            ("inputs", rows[0]),
        ):
            request = json.dumps({key: given, "params": {"coverage": 0.5}})
            schema = served.metadata.get_input_schema()
            answer = json.loads(invocations(request, "application/json", served, schema).response)
            assert_array_equal(answer["predictions"], model.predict_interval(given, 0.5))
