"""Names and cells stay text, wherever they are shown."""

import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from helpers import LINEAR, child_environment, mixed_table

from tabgrove import LinearRegressor

X, SIGNAL = mixed_table()


@pytest.mark.filterwarnings("always::tabgrove.InputWarning")
def test_no_control_character_reaches_the_terminal(run):
    labels = SIGNAL.gt(0).map({True: "\x1b[31mred", False: "\x9b2Jblue"})
    X.rename(columns={"size": "a\x1b[2J"}).assign(y=labels).to_csv("t.csv", index=False)
    for line, status in (
        ("inspect t.csv", 0),
        ("fit t.csv --target y --model linear --out m", 0),
        ("inspect m", 0),
        ("evaluate m t.csv", 0),
        ("fit t.csv --target absent", 2),
    ):
        said = run(line, status)
        assert not {"\x1b", "\x9b"} & set(said.out + said.err)
    assert "a\\x1b[2J" in run("inspect t.csv").out


def test_a_console_that_is_not_utf8_ends_no_command(tmp_path):
    Path(path := tmp_path / "t.csv").write_text("地区,n\n北京,1\n上海,2\n", encoding="utf-8")
    environment = child_environment() | {"PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "tabgrove", "inspect", path]
    assert b"\\u5730\\u533a" in subprocess.check_output(command, env=environment)


def test_columns_may_have_the_names_of_onnx_outputs(tmp_path):
    names = ["prediction", "prediction_input", "probabilities"]
    table = X[["size", "noise", "member"]].set_axis(names, axis=1).astype(float)
    (model := LinearRegressor(**LINEAR).fit(table, SIGNAL)).to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    inputs = {
        own.name: table[x].to_numpy() for own, x in zip(session.get_inputs(), names, strict=True)
    }
    assert len(inputs) == 3
    assert session.run(None, inputs)[0] == pytest.approx(model.predict(table), abs=1e-4)


def test_an_absent_model_is_named_and_not_the_output(run):
    assert "absent.tabgrove" in run("predict absent.tabgrove train.csv --out o.csv", 2).err
