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
import safetensors
import safetensors.numpy

from tabgrove.arrays import Array
from tabgrove.errors import ModelFileError
from tabgrove.storage.atomic import write_atomically
from tabgrove.storage.state import State
from tabgrove.version import __version__

FORMAT = "tabgrove-model"
FORMAT_VERSION = 2
_MOST_SWELLING = 50  # only the description is compressed
_DESCRIPTION = "model.json"
_ARRAYS = "arrays.safetensors"
_HEADER = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": __version__}
_DAMAGE = (zipfile.BadZipFile, zlib.error, safetensors.SafetensorError, EOFError, OSError)


def write_model_file(path: str | os.PathLike[str], state: State) -> None:
    arrays: dict[str, Array] = {}
    description = json.dumps({**_HEADER, "model": _pack(state, arrays, None)}, allow_nan=False)
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DESCRIPTION), description, zipfile.ZIP_DEFLATED)
        archive.writestr(zipfile.ZipInfo(_ARRAYS), safetensors.numpy.save(arrays))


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
                return dict(_unpack(header["model"], arrays, []))
        except ModelFileError:
            raise
        except (*_DAMAGE, ValueError, LookupError, TypeError, RuntimeError) as error:
            raise ModelFileError(
                f"{path} is damaged or cut short ({error}). Restore it from a copy, or fit the "
                "model again."
            ) from error


def packed_for_pickle(state: State) -> State:
    """Return what a model file would hold. Unlike a file, a pickle may hold any object too."""
    arrays, objects = dict[str, Array](), list[object]()
    return {**_HEADER, "model": _pack(state, arrays, objects), "arrays": arrays, "objects": objects}


def unpacked_from_pickle(packed: State) -> State:
    _check_version(packed, "This pickle")
    return dict(_unpack(packed["model"], packed["arrays"], packed["objects"]))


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
    if value is None or type(value) in (bool, int, float, str):
        return value
    if objects is None:
        raise TypeError(type(value))
    objects.append(value)
    return {"$object": len(objects) - 1}


def _unpack(value: Any, arrays: dict[str, Array], objects: list[object]) -> Any:
    match value:
        case list():
            return [_unpack(item, arrays, objects) for item in value]
        case {"$array": name}:
            return arrays[name]
        case {"$values": [dtype, items]}:
            return np.array(_unpack(items, arrays, objects), np.dtype(dtype))
        case {"$pairs": pairs}:
            return dict(_unpack(pairs, arrays, objects))
        case {"$object": number}:
            return objects[number]
        case {"$float": text}:
            return float(text)
        case {"$date": text}:
            return date.fromisoformat(text)
        case dict():
            return {key: _unpack(item, arrays, objects) for key, item in value.items()}
    return value
