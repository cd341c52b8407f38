"""The script that times the GPU path, at a tiny scale."""

import json
import os
import time
from functools import partial

import gpu
import pytest
from gpu_helpers import one_result_and_then


@pytest.mark.parametrize(
    "name", ["node_step", "tabnet_epoch", "transformer_epoch", "paper_epoch", "mlp_small"]
)
def test_a_study_gives_its_figures(name, device, tmp_path):
    gpu.measure(name, gpu.PARTS[name], gpu.Bench(device, 1e-4), tmp_path / "out")
    first = json.loads((tmp_path / "out").read_text().splitlines()[0])
    assert first["part"] == name
    assert first.get("s", first.get("ms")) > 0


def test_a_part_that_dies_or_fails_costs_no_result(tmp_path):
    parts = {
        "dies": partial(one_result_and_then, partial(os._exit, 1)),
        "fails": partial(gpu.checks, "gpu/no_such_file.py"),
        "last": partial(one_result_and_then, bool),
    }
    assert gpu.run(parts, gpu.Bench("cpu", 1), tmp_path / "out") == ["dies", "fails"]
    rows = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [(row["part"], "failed" in row) for row in rows] == [
        ("dies", False),
        ("dies", True),
        ("fails", True),
        ("last", False),
    ]
    assert len({rows[0]["process"], rows[3]["process"], os.getpid()}) == 3


def test_a_part_is_stopped_at_its_limit(tmp_path):
    parts = {"hangs": partial(one_result_and_then, partial(time.sleep, 600))}
    assert gpu.run(parts, gpu.Bench("cpu", 1), tmp_path / "out", seconds=0.5) == ["hangs"]
    assert json.loads((tmp_path / "out").read_text().splitlines()[-1])["failed"] == "over 0.5 s"
