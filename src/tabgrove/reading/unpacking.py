"""A file's bytes: from disk or standard input, out of any compression, and within the limits."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import pyarrow as pa

from tabgrove import limits
from tabgrove.errors import InputError
from tabgrove.runtime.memory import available_bytes
from tabgrove.table.schema import listing

_PIECE = 2**24
_BYTES_PER_BYTE = 4  # of memory, to read a text file
_OPENERS: dict[bytes, Callable[[Any], Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open}
_ZSTD_STARTS = [b"\x28\xb5\x2f\xfd", *(b"%c*M\x18" % (0x50 + i) for i in range(16))]  # or skippable
_OPENERS |= dict.fromkeys(
    _ZSTD_STARTS, lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
)
_OPENERS |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 10)}
_TAR_MARK = slice(257, 263)
_FORMAT_ERRORS = (zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
DAMAGE = (*_FORMAT_ERRORS, EOFError, OSError, RuntimeError, ValueError)
_SIDE_FILE = re.compile(r"(?i)(readme[^.]*|licen[cs]e|copying)(\.(txt|md|rst|pdf|html))?")
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def pieces(path: str, size: int = _PIECE) -> Iterator[bytes]:
    """The unpacked content, in pieces of that size. "-" is standard input."""
    with ExitStack() as stack:
        if path == "-" or not os.path.isfile(path):
            with open(
                sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-"
            ) as pipe:
                raw: IO[bytes] = io.BytesIO(pipe.read())
        else:
            raw = stack.enter_context(open(path, "rb"))
        total = 0
        with _blaming_damage(path):
            stream = _unpacked(raw, path, stack)
            while piece := stream.read(size):
                check_swelling(path, raw.tell(), total := total + len(piece))
                yield piece


def read_whole(path: str) -> bytes:
    size, found, total = os.path.getsize(path) if os.path.isfile(path) else 0, [], 0
    most = available_bytes() // _BYTES_PER_BYTE
    # A plain file comes as one piece, which spares a copy.
    for piece in pieces(path, max(size, _PIECE)) if size <= most else []:
        found.append(piece)
        if (total := total + len(piece)) > most:
            break
    if max(size, total) > most:
        raise InputError(
            f"{path} is too large to read at once: over {most / 2**30:.1f} GB. Read it in parts, "
            "with scan_table or --stream."
        )
    return b"".join(found)


def check_swelling(path: str, packed: int, unpacked: int) -> None:
    if unpacked > max(limits.ALWAYS_UNPACKED_BYTES, limits.MOST_SWELLING * packed):
        raise InputError(
            f"{path} unpacks to over {limits.MOST_SWELLING} times its size, as no real table does. "
            "If you trust it, unpack it yourself."
        )


@contextmanager
def _blaming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged, locked or cut short ({error}). Get it again."
        ) from error


def _unpacked(raw: IO[bytes], path: str, stack: ExitStack) -> IO[bytes]:
    start = raw.read(_TAR_MARK.stop)
    raw.seek(0)
    if start.startswith(b"PK\x03\x04"):
        archive = stack.enter_context(zipfile.ZipFile(raw))
        if _WORKBOOK_PARTS & set(archive.namelist()):
            raw.seek(0)
            return raw
        if "arrays.safetensors" in archive.namelist():
            raise InputError(f"{path} is a model, not a table. Check the order of the arguments.")
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
        return stack.enter_context(archive.open(_only_table(names, path)))
    stream = raw
    if opener := next((own for magic, own in _OPENERS.items() if start.startswith(magic)), None):
        stream = stack.enter_context(opener(raw))
        start = stream.peek(512)
    if start[_TAR_MARK] not in (b"ustar\0", b"ustar ") or b"\0" not in start[:100]:
        return stream
    if not stream.seekable():  # a tar's names are scattered over it
        stream = _spooled(stream, raw, path, stack)
    tar = stack.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
    return (
        tar.extractfile(_only_table([each.name for each in tar if each.isfile()], path)) or stream
    )


def _spooled(stream: IO[bytes], raw: IO[bytes], path: str, stack: ExitStack) -> IO[bytes]:
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while piece := stream.read(_PIECE):
        check_swelling(path, raw.tell(), file.tell() + len(piece))
        file.write(piece)
    file.seek(0)
    return file


def is_side_file(name: str) -> bool:
    """Whether a file beside a table is only about it."""
    return name.startswith(".") or _SIDE_FILE.fullmatch(name) is not None


def _only_table(names: list[str], path: str) -> str:
    names = [name for name in names if not is_side_file(os.path.basename(name))]
    if len(names) != 1:
        raise InputError(
            f"{path} holds {len(names)} files: {listing(names)}. Unpack the one you mean."
        )
    return names[0]
