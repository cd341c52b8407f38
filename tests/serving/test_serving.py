"""A model at work: one row at a time, in a web service, in MLflow, and without torch."""

import json
import runpy
import subprocess
import sys
import sysconfig
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pytest
from fastapi.testclient import TestClient
from helpers import AUTO, MEMBERS, MLP, QUICK, labels_of, mixed_table, rounding_of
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
    assert_allclose(found, model.predict_proba(X[:200]), rtol=0, atol=rounding_of(model))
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


def test_the_images_requirements_are_ours_without_torch():
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (SERVING / "requirements.txt").read_text().splitlines()[1:]
    assert listed == [each for each in ours if not each.startswith("torch")]


WITHOUT_TORCH = """
import importlib.util, json, sys
import tabgrove
from tabgrove.cli import app

assert importlib.util.find_spec("torch") is None
for line in ("warm-up blend", "predict blend rows.csv --out out.csv", "inspect blend",
             "explain blend rows.csv --out why.csv", "export blend",
             "fit rows.csv --target member --compact --time-limit 3 --out compact"):
    assert not app(line.split(), standalone_mode=False)
row = json.loads(sys.argv[1])
assert tabgrove.load("compact").predict(row).shape == (1,)
print(tabgrove.load("blend").predict_proba(row)[0, 1])
"""


def test_models_are_served_and_even_fitted_where_torch_is_not_installed(blend, tmp_path):
    venv.create(folder := tmp_path / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "torch" not in path.name:
            (packages / path.name).symlink_to(path)
    blend.save(tmp_path / "blend")
    X[:100].to_csv(tmp_path / "rows.csv", index=False)
    python = folder / Path(sys.executable).relative_to(sys.prefix)
    command = [python, "-I", "-c", WITHOUT_TORCH, json.dumps(ROW)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) == blend.predict_proba(ROW)[0, 1]
