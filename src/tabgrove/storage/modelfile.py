"""The model file: a zip of versioned JSON and safetensors. `docs/model-file.md` has the format."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import safetensors
import safetensors.numpy

from tabgrove.arrays import Array
from tabgrove.errors import ModelFileError
from tabgrove.storage.atomic import write_atomically
from tabgrove.storage.narrowing import narrowed
from tabgrove.storage.state import State, require
from tabgrove.version import __version__

FORMAT = "tabgrove-model"
FORMAT_VERSION = 4
_MOST_SWELLING = 50
_MOST_COMPRESSED = 2**25  # bytes of arrays; more would make saving and loading slow
_MOST_TEXT_BYTES = 2**28
_SAMPLED_CELLS = 16_384
_DESCRIPTION = "model.json"
_ARRAYS = "arrays.safetensors"
_HEADER = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
_WIDE_TYPES = {"float32", "float64"} | {f"{u}int{bits}" for u in ("", "u") for bits in (16, 32, 64)}
_DAMAGE = (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError, EOFError, OSError)
_NONSENSE = (ValueError, LookupError, TypeError, RuntimeError, ArithmeticError)


def write_model_file(path: str | os.PathLike[str], state: State, *, hurry: bool = False) -> None:
    """In a hurry, the arrays are not compressed."""
    header, arrays = _packed(state, None)
    description, content = json.dumps(header, allow_nan=False), safetensors.numpy.save(arrays)
    is_plain = hurry or len(content) > _MOST_COMPRESSED
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), description, zipfile.ZIP_DEFLATED)
        method = zipfile.ZIP_STORED if is_plain else zipfile.ZIP_DEFLATED
        archive.writestr(zipfile.ZipInfo(_ARRAYS), content, method)


def stored_bytes(state: State) -> int:
    """Estimate what this state adds to a model file, from a sample of each array."""
    total = 0.0
    for array in _packed(state, [])[1].values():
        sample = array.reshape(-1)[:_SAMPLED_CELLS].tobytes()
        total += array.nbytes * min(1, len(zlib.compress(sample, 1)) / (len(sample) or 1))
    return round(total)


def read_model_file(path: str | os.PathLike[str]) -> State:
    foreign = f"{path} is not a tabgrove model. Give the file that `save` or `tabgrove fit` wrote."
    with open(path, "rb") as file:
        if file.read(2) != b"PK":
            raise ModelFileError(foreign)
        try:
            with zipfile.ZipFile(file) as archive:
                if not {_DESCRIPTION, _ARRAYS} & set(archive.namelist()):
                    raise ModelFileError(foreign)
                unpacked = sum(entry.file_size for entry in archive.infolist())
                if unpacked > _MOST_SWELLING * os.fstat(file.fileno()).st_size + 2**26:
                    raise ValueError(f"it would unpack to {unpacked:,} bytes")
                header = json.loads(archive.read(_DESCRIPTION))
                if not isinstance(header, dict) or header.get("format") != FORMAT:
                    raise ModelFileError(foreign)
                _check_version(header, str(path))
                arrays = safetensors.numpy.load(archive.read(_ARRAYS))
                return _unpacked(header, arrays, [])
        except ModelFileError:
            raise
        except (*_DAMAGE, *_NONSENSE) as error:
            raise ModelFileError(
                f"{path} is damaged or cut short ({error}). Restore it from a copy, or fit the "
                "model again."
            ) from error


def packed_for_pickle(state: State) -> State:
    """Return what a model file would hold. Unlike a file, a pickle may hold any object too."""
    header, arrays = _packed(state, objects := list[object]())
    return header | {"arrays": arrays, "objects": objects}


def unpacked_from_pickle(packed: State) -> State:
    _check_version(packed, "This pickle")
    return _unpacked(packed, packed["arrays"], packed["objects"])


def is_storable(value: object) -> bool:
    try:
        _pack(value, {}, None)
    except TypeError:
        return False
    return True


def _check_version(header: State, source: str) -> None:
    if header["format_version"] > FORMAT_VERSION:
        raise ModelFileError(
            f"{source} has format {header['format_version']}, from tabgrove "
            f"{header.get('written_by')}; this is {__version__}. Upgrade tabgrove."
        )


def _packed(state: State, objects: list[object] | None) -> tuple[State, dict[str, Array]]:
    """Return the description and the arrays. The description has the types of narrowed ones."""
    model = _pack(state, arrays := dict[str, Array](), objects)
    stored = {name: narrowed(array) for name, array in arrays.items()}
    types = {
        name: own.dtype.name for name, own in arrays.items() if own.dtype != stored[name].dtype
    }
    return {**_HEADER, "model": model, "types": types}, stored


def _unpacked(header: State, arrays: dict[str, Array], objects: list[object]) -> State:
    types = dict(header.get("types", {}))
    require(set(types.values()) <= _WIDE_TYPES, "an array has an unknown type")
    widened = {name: arrays[name].astype(wide) for name, wide in types.items()}
    return dict(_Unpacker(arrays | widened, objects)(header["model"]))


def _pack(value: Any, arrays: dict[str, Array], objects: list[object] | None) -> Any:
    """Turn a value into JSON. What JSON lacks becomes an object whose one key starts with "$"."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUMm":
            items = value.view(np.int64) if value.dtype.kind in "Mm" else value
            return {"$values": [value.dtype.str, _pack(items.tolist(), arrays, objects)]}
        if value.dtype.kind in "biuf":
            name = str(len(arrays))
            arrays[name] = np.asarray(value, order="C")  # safetensors scrambles any other layout
            return {"$array": name}
    if isinstance(value, np.generic):
        return _pack(value.item(), arrays, objects)
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _pack(item, arrays, objects) for key, item in value.items()}
        return {"$pairs": _pack(list(value.items()), arrays, objects)}
    if isinstance(value, list | tuple):
        return [_pack(item, arrays, objects) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if type(value) is date:
        return {"$date": value.isoformat()}
    if isinstance(value, pd.Interval):
        return {"$interval": _pack([value.left, value.right, value.closed], arrays, objects)}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if objects is None:
        raise TypeError(type(value))
    objects.append(value)
    return {"$object": len(objects) - 1}


class _Unpacker:
    """Undoes `_pack`."""

    def __init__(self, arrays: dict[str, Array], objects: list[object]) -> None:
        self._arrays, self._objects, self._room = arrays, objects, _MOST_TEXT_BYTES

    def __call__(self, value: Any) -> Any:
        match value:
            case list():
                return [self(item) for item in value]
            case {"$array": name}:
                return self._arrays[name]
            case {"$values": [dtype, items]}:
                return self._values(np.dtype(dtype), self(items))
            case {"$pairs": pairs}:
                return dict(self(pairs))
            case {"$object": number}:
                return self._objects[number]
            case {"$float": text}:
                return float(text)
            case {"$date": text}:
                return date.fromisoformat(text)
            case {"$interval": parts}:
                return pd.Interval(*self(parts))
            case dict():
                return {key: self(item) for key, item in value.items()}
        return value

    def _values(self, dtype: np.dtype[Any], items: list[Any]) -> Array:
        """NumPy gives every text the room that the type names, however short it is."""
        require(dtype.kind in "OUMm" and dtype.itemsize, "an array has an unknown type")
        self._room -= dtype.itemsize * np.array(items, object).size
        require(self._room >= 0, "its labels would fill the memory")
        return np.array(items, dtype)
