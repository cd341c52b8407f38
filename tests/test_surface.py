"""Whatever a release's manual showed is still there."""

import json
from pathlib import Path

import pytest
import surface

RELEASES = sorted(Path(__file__).parent.glob("data/surface/*.json"))


@pytest.mark.parametrize("part", surface.PARTS, ids=lambda part: part.__name__)
def test_everything_that_was_released_is_still_offered(part):
    released = {fact for path in RELEASES for fact in json.loads(path.read_text())[part.__name__]}
    assert len(released) > 30
    assert released - set(part()) == set()
