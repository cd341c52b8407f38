import re

import pytest
from guides import GUIDES, STEP, printed_by

NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?")


def words_and_numbers(text):
    numbers = [float(each.replace(",", "")) for each in NUMBER.findall(text)]
    return NUMBER.sub("#", text).split(), numbers


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_each_guide_prints_what_its_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps, names = list(STEP.finditer(page.read_text("utf-8"))), {}
    assert sum(step[3] is not None for step in steps) >= 2
    for step in steps:
        words, numbers = words_and_numbers(printed_by(step, names))
        shown_words, shown_numbers = words_and_numbers(step[3] or "")
        assert words == shown_words
        # Another processor rounds differently, and so grows other trees.
        assert numbers == pytest.approx(shown_numbers, rel=0.08, abs=0.05)
