import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.filterwarnings("ignore::tabgrove.CompactWarning")  # few rows make it a matter of luck
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_to_a_good_score(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(path))["score"] > (0.25 if path.stem == "first_model" else 0.85)
