"""Run the manual's guides. To write what they print into their pages: python tests/guides.py"""

import contextlib
import io
import re
import shlex
import tempfile
from pathlib import Path

from tabgrove.cli import main

DOCS = Path(__file__).resolve().parents[1] / "docs"
GUIDES = [
    DOCS / f"{name}.md" for name in ("databases", "credit", "rare-events", "pricing", "forecasting")
]
STEP = re.compile(r"```(python|sh)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def printed_by(step, names):
    """Run one block of code in the current folder, and return its standard output."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")) as output:
        if step[1] == "python":
            exec(step[2], names)
        else:
            try:
                main(shlex.split(step[2])[1:])
            except SystemExit as stop:
                if stop.code:
                    raise
    output.seek(0)
    return re.sub(r" +$", "", output.read(), flags=re.MULTILINE)


def refresh(page):
    names = {}

    def with_output(step):
        printed = printed_by(step, names)
        return f"```{step[1]}\n{step[2]}```" + f"\n\n```text\n{printed}```" * bool(printed)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        page.write_text(STEP.sub(with_output, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    for guide in GUIDES:
        refresh(guide)
