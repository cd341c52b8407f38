"""Each page's snippets run in their order, after the one that writes the sample tables."""

import os
import shlex

import mlflow
import pytest
from guides import DOCS, GUIDES, STEP

from tabgrove.cli import main

PAGES = [DOCS.parent / "README.md", *sorted(set(DOCS.glob("*.md")) - set(GUIDES))]


def run_commands(text):
    """Other programs are left out, and so is whatever needs a cluster or compiles everything."""
    for words in (shlex.split(line, comments=True) for line in text.splitlines()):
        if words[:1] == ["cd"]:
            os.chdir(words[1])
        elif words[:1] == ["tabgrove"] and "--cluster" not in words and words[1:] != ["warm-up"]:
            with pytest.raises(SystemExit) as stop:
                main(words[1:])
            assert not stop.value.code, words


@pytest.mark.parametrize(
    "page", [each for each in PAGES if STEP.search(each.read_text("utf-8"))], ids=lambda x: x.stem
)
def test_a_pages_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for step in STEP.finditer((DOCS / "index.md").read_text("utf-8") + page.read_text("utf-8")):
        if step[1] == "python":
            exec(step[2], names)
        else:
            run_commands(step[2])
    mlflow.set_tracking_uri(None)
