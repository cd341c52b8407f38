"""Turning a file's bytes into UTF-8."""

import codecs
from collections.abc import Iterable, Iterator

import chardet

from tabgrove.errors import InputError
from tabgrove.reading.options import notify, option

_ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "gb18030", "big5", "cp932", "cp949"),
]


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
    size = len(content) or 1
    found = chardet.detect(
        content, include_encodings=_ENCODINGS, max_bytes=size, compat_names=False
    )
    name = found["encoding"] or "utf-8"  # there is none where control characters part the cells
    # Any bytes are text in these code pages, so on a few accents the answer is only a guess.
    is_guess = name.startswith("cp125") and found["confidence"] < 0.1
    if is_guess and content.decode(name, "replace") != content.decode("cp1252", "replace"):
        notify(
            path,
            f"its encoding is guessed to be {name}. If any letters or signs look wrong, give "
            f"{option('encoding', 'cp1252')} or another.",
        )
    return name
