"""E-mail addresses and phone numbers. They name a person, so a model never learns from them."""

import re
from collections.abc import Sequence
from typing import Any

from tabgrove.table.cells import to_level
from tabgrove.table.hints import names_phone

_ADDRESS = re.compile(r"(?<![\w.%+'-])[\w.%+'-]+@[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}")
# Only shapes that dates, amounts and article numbers do not have.
_PHONE = re.compile(
    r"""(?=[+(\d])(?<![\w.,/+-])(?:
        \+[1-9](?:[ ./()-]{0,2}\d){7,14}                       # +49 (30) 123456
      | (?:1[ .-])?(?:\(\d{3}\)\ ?|\d{3}[ .-])\d{3}[ .-]\d{4}  # (555) 123-4567
      | \(?0[1-9]\d{0,3}[)\ /.-]{1,3}(?:\d[ .-]?){6,8}\d       # 020 7946 0958
    )(?![\w:])""",
    re.VERBOSE,
)
_DIALLED = re.compile(r"\+?(?:[ ./()-]{0,2}\d){7,15}(?: ?(?:x|ext\.?) ?\d+)?")
_FEWEST_BARE_DIGITS = 9  # a shorter number in a column called "mobile" may be an amount
_SAMPLED_CELLS = 300


def without_contacts(text: str) -> str:
    return _PHONE.sub(" ", _ADDRESS.sub(" ", text) if "@" in text else text)


def are_contacts(name: str, distinct: Sequence[Any]) -> bool:
    """Tell whether most of a column's different cells are little else than an address or number.

    Under a name such as "phone", digits count however they are written.
    """
    is_named = names_phone(name)

    def is_contact(cell: Any) -> bool:
        text = (to_level(cell) or "")[:200]
        is_long_enough = isinstance(cell, str) or len(text) >= _FEWEST_BARE_DIGITS
        if is_named and is_long_enough and _DIALLED.fullmatch(text):
            return isinstance(cell, str) or text.isdecimal()
        return isinstance(cell, str) and len(without_contacts(text)) < 0.6 * len(text)

    some = distinct[:: 1 + len(distinct) // _SAMPLED_CELLS]
    return sum(map(is_contact, some)) > len(some) / 2
