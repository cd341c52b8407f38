"""The peers' results on the wide suite. They take hours in all, so each is measured once."""

import json
from pathlib import Path

FILE = Path(__file__).with_name("wide_peers.json")

Result = dict[str, float]  # its loss and its seconds


def recorded_peers() -> dict[str, dict[str, Result]]:
    """Return the results by table, and then by peer."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def record_peer(table: str, peer: str, result: Result) -> None:
    found = recorded_peers()
    found.setdefault(table, {})[peer] = {k: float(f"{v:.6g}") for k, v in result.items()}
    lines = [f"{json.dumps(name)}: {json.dumps(found[name])}" for name in sorted(found)]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
