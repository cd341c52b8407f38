"""Text for a terminal, which may hold the user's cells and must never end a fit."""

import re
import sys
from contextlib import suppress

# Control characters but the line feed, and those that reverse the direction of what follows.
_ACTIVE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Spell out what a terminal would act on."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    """Write to standard error, unless that is full or closed."""
    with suppress(OSError):
        print(inert(message), file=sys.stderr, flush=True)
