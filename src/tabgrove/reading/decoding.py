"""Which encoding a text file has."""

from __future__ import annotations

import codecs
import re
from itertools import islice

from tabgrove.errors import InputError
from tabgrove.reading.options import notify, option

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_JUDGED_RUNS = 2000
# Where a Mac's or an Eastern European letter would fall, a sign stands inside a word.
_ODD_WORD = re.compile(rb"[A-Za-z]{1,20}[\x82-\x84\x86-\x8b\x8e\x98\x9b\x9f\xb3\xb9][a-z]+")
_LAST_KOREAN_LEAD = 0xC8


def find_encoding(content: bytes, path: str) -> str:
    """`content` may stop in the middle of a character."""
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    if b"\0" in (head := content[:4096]) and (wide := _unmarked_utf16(head, path)):
        return wide
    if content.isascii() or _decodes(content, "utf-8"):
        return "utf-8"
    runs = [found[0] for found in islice(re.finditer(rb"[\x80-\xff]+", content), _JUDGED_RUNS)]
    if _is_chinese(content, runs):
        return "gb18030"
    if sum(bool(run.decode("utf-8", "ignore")) for run in runs) > len(runs) / 2:
        return "utf-8"  # with a stray byte, which decoding reports
    # Western text has accents here and there; runs of them mean another script.
    if sum(len(run) > 2 for run in runs) > len(runs) / 5 or not _decodes(content, "cp1252"):
        raise InputError(
            f"{path} is not in UTF-8, UTF-16, Windows-1252 or GB18030. Save it as UTF-8, or name "
            f"its encoding, such as {option('encoding', 'cp1251')}."
        )
    if odd := _ODD_WORD.search(content, 0, 2**20):
        notify(
            path,
            f"read as Windows-1252, it has the word {odd[0].decode('cp1252')!r}. If that is "
            f"wrong, give {option('encoding', 'mac-roman')} or another.",
        )
    return "cp1252"


def _unmarked_utf16(head: bytes, path: str) -> str | None:
    """None if its zero bytes are a few strays."""
    for order, zeros, others in (("le", head[1::2], head[::2]), ("be", head[::2], head[1::2])):
        if zeros.count(0) > len(zeros) / 2 and others.count(0) <= len(others) / 10:
            return f"utf-16-{order}"
    if len(re.findall(rb"[\0-\x08\x0e-\x1f]", head)) > len(head) / 50:
        raise InputError(f"{path} is in no format that tabgrove reads. Save it as CSV or Parquet.")
    return None


def to_utf8(content: bytes, encoding: str, path: str) -> bytes:
    if (
        encoding in ("utf-8", "utf-8-sig")
        and (bare := content.removeprefix(codecs.BOM_UTF8)).isascii()
    ):
        return bare
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{path}: line {line} is not in {encoding}, as the rest is. Correct it, or give "
            f"{option('encoding', 'cp1252')} or another."
        ) from None


def _decodes(content: bytes, encoding: str) -> bool:
    """Only a long one can have been cut in a character."""
    try:
        codecs.getincrementaldecoder(encoding)().decode(content, final=len(content) < 2**16)
    except UnicodeDecodeError:
        return False
    return True


def _is_chinese(content: bytes, runs: list[bytes]) -> bool:
    """Nearly any bytes are GB18030, so they must also be its everyday characters."""
    if not _decodes(content, "gb18030"):
        return False
    pairs = [run[i : i + 2] for run in runs for i in range(0, len(run), 2)]
    common = [
        p for p in pairs if len(p) == 2 and p[1] >= 0xA1 and (p[0] <= 0xA3 or 0xB0 <= p[0] <= 0xD7)
    ]
    could_be_korean = len(set(pairs)) >= 20 and all(pair[0] <= _LAST_KOREAN_LEAD for pair in pairs)
    return len(common) >= 0.7 * len(pairs) and not could_be_korean
