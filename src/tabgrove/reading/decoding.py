"""Turning a file's bytes into UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import chardet

from tabgrove.errors import InputError
from tabgrove.reading.options import notify, option

_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp874"),
    *(*(f"cp{page}" for page in range(1250, 1257)), "gb18030", "big5", "cp932", "cp949"),
]
_FROM_ACCENT, _LETTERS_AT_END = re.compile(rb"[\x80-\xff][0-9@-\xff]*"), re.compile(rb"[A-Za-z]*\Z")
# Signs such as £ and °, and the letters æ, è, ï and ñ, would make a Western file pass for another.
_TELLING = re.compile(rb"[\x80-\xff]{2}|(?![\xc6\xe6\xe8\xef\xf1])[\x81-\x90\x9a-\x9f\xc0-\xff]")
_MOST_WORDS, _WIDE_BYTES = 20_000, 4096


def utf8_pieces(
    pieces: Iterable[bytes], given: str | None, path: str
) -> Iterator[tuple[bytes, str]]:
    """Yield each piece of a file as UTF-8, with the name of the file's encoding so far."""
    name, n_lines = given or "ascii", 0
    decoder = codecs.getincrementaldecoder(name)()
    try:
        for piece in pieces:
            if given is None and name == "ascii":  # the first accent may come in any piece
                decoder = codecs.getincrementaldecoder(name := _detected(piece, path))()
            text = decoder.decode(piece)
            yield text.removeprefix("\ufeff").encode(), name
            n_lines += text.count("\n")
        decoder.decode(b"", final=True)
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        line = n_lines + before.count(b"\n") + 1
        raise InputError(
            f"{path} is in no format that tabgrove reads: line {line} is not text in {name}. Save "
            f"it as CSV or Parquet, or give {option('encoding', 'cp1252')} or another."
        ) from None


def _detected(content: bytes, path: str) -> str:
    shown = _telling_part(content)
    found = chardet.detect(
        shown,
        include_encodings=_ENCODINGS,
        compat_names=False,
        empty_input_encoding="ascii" if content.isascii() else "cp1252",
    )
    name = found["encoding"] or "utf-8"
    # Any bytes are text in these code pages, so on a few accents the answer is only a guess.
    is_guess = name.startswith("cp125") and found["confidence"] < 0.1
    if is_guess and shown.decode(name, "replace") != shown.decode("cp1252", "replace"):
        notify(
            path,
            f"its encoding is guessed to be {name}. If any letters or signs look wrong, give "
            f"{option('encoding', 'cp1252')} or another.",
        )
    return name


def _telling_part(content: bytes) -> bytes:
    """Return the words beyond ASCII, wherever they are. In UTF-16 and UTF-32 any part tells."""
    if content.count(b"\0", 0, _WIDE_BYTES) > 1:
        return content[:_WIDE_BYTES]
    ends = () if content.isascii() else islice(_FROM_ACCENT.finditer(content), _MOST_WORDS)
    words = (
        _LETTERS_AT_END.findall(content[max(0, x.start() - 20) : x.start()])[0] + x[0] for x in ends
    )
    return b" ".join(filter(_TELLING.search, dict.fromkeys(words)))
