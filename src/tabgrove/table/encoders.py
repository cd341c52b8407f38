"""A pretrained encoder of texts. A model names it and its checksum, and holds none of it."""

import hashlib
import json
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, needing
from tabgrove.runtime.threads import count_idle_cores
from tabgrove.storage.state import State, require

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

_FILES = ["*.json", "*.model", "*.safetensors", "*.txt"]  # none of which holds code
_OTHER_FORMATS = ["onnx/*", "openvino/*", ".*"]
_MOST_CACHED_NUMBERS, _MANY_TEXTS = 2**27, 2000
_FLOPS_PER_CORE, _CHARACTERS_PER_TOKEN = 4e10, 4

_networks: dict[str, "SentenceTransformer"] = {}  # by checksum
_embeddings: dict[bytes, Floats] = {}  # so that folds, trials and later fits need not encode again
_lock = threading.Lock()


@dataclass(frozen=True)
class Encoder:
    name: str  # on the Hugging Face hub, or a folder
    revision: str | None  # None for a folder
    checksum: str

    @classmethod
    def named(cls, name: str | os.PathLike[str]) -> Self:
        """Find and load it for a fit, which downloads it if need be."""
        name = os.path.abspath(name) if os.path.isdir(name) else os.fspath(name)
        try:
            folder = _folder_of(name, None, download=False)
        except InputError:
            folder = _folder_of(name, None, download=True)
        encoder = cls(name, None if os.path.isdir(name) else folder.name, _checksum(folder))
        with _lock:
            if encoder.checksum not in _networks:  # `open` would hash the same files again
                _networks[encoder.checksum] = _loaded(folder)
        return encoder

    def open(
        self, place: str | os.PathLike[str] | None = None, *, download: bool = False
    ) -> "SentenceTransformer":
        """Load it, from `place` if that is a folder. Only with `download` is the hub asked."""
        with _lock:
            if self.checksum not in _networks:
                name = os.fspath(place) if place and os.path.isdir(place) else self.name
                folder = _folder_of(name, self.revision, download=download)
                if _checksum(folder) != self.checksum:
                    raise InputError(
                        f"The text encoder in {folder} is not the {self.name!r} that the model was "
                        "fitted with. Set text_model to a folder that has that one, or fit again."
                    )
                _networks[self.checksum] = _loaded(folder)
            return _networks[self.checksum]

    def embed(self, texts: Sequence[str | None], *, shows_progress: bool | None = None) -> Floats:
        """Return a vector of length 1 for each text. By default, many texts show progress."""
        network, keys = self.open(), [self._key(text) for text in texts]
        with _lock:
            found = {key: _embeddings[key] for key in keys if key in _embeddings}
            if new := {
                key: text or "" for key, text in zip(keys, texts, strict=True) if key not in found
            }:
                shows = len(new) >= _MANY_TEXTS if shows_progress is None else shows_progress
                vectors = _encoded(network, list(new.values()), shows_progress=shows)
                found |= dict(zip(new, vectors, strict=True))
                if len(_embeddings) * vectors.shape[1] > _MOST_CACHED_NUMBERS:
                    _embeddings.clear()
                _embeddings.update(found)
        return np.array([found[key] for key in keys], np.float32)

    def seconds_for(self, texts: Sequence[str | None], n_cores: int) -> float:
        """Guess the time from the work alone, so that a seed still decides a fit."""
        network = self.open()
        weights = sum(x.numel() for name, x in network.named_parameters() if "embed" not in name)
        lengths = np.array([len(text or "") for text in texts]) / _CHARACTERS_PER_TOKEN + 2
        tokens = lengths.clip(max=network.max_seq_length or np.inf).sum()
        return float(2 * weights * tokens / (_FLOPS_PER_CORE * n_cores))

    def _key(self, text: str | None) -> bytes:
        both = f"{self.checksum}{text or ''}".encode(errors="replace")
        return hashlib.blake2b(both, digest_size=16).digest()

    @classmethod
    def from_state(cls, state: State) -> Self:
        found = cls(**state)
        words = found.name, found.revision or "", found.checksum
        require(all(type(each) is str for each in words), "the text encoder is wrong")
        return found


def _folder_of(name: str, revision: str | None, *, download: bool) -> Path:
    with needing("text", "text_model"):
        from huggingface_hub import snapshot_download
    if os.path.isdir(name):
        return Path(name)
    try:
        return Path(
            snapshot_download(
                name,
                revision=revision,
                allow_patterns=_FILES,
                ignore_patterns=_OTHER_FORMATS,
                local_files_only=not download,
            )
        )
    except (OSError, ValueError) as error:
        if download:
            raise InputError(
                f"text_model={name!r} is no folder, and could not be downloaded "
                f"({type(error).__name__}). Check the name and the connection."
            ) from error
        raise InputError(
            f"The model needs the text encoder {name!r}, which is not on this machine. Fetch it "
            "with load(MODEL, download=True) or `tabgrove warm-up MODEL --download`, or set "
            "text_model to a folder that has it."
        ) from error


def _checksum(folder: Path) -> str:
    names, total = (
        (path.relative_to(folder).as_posix() for path in folder.rglob("*")),
        hashlib.sha256(),
    )
    for name in sorted(names):
        is_wanted, is_other = (
            any(fnmatch(name, x) for x in each) for each in (_FILES, _OTHER_FORMATS)
        )
        if is_wanted and not is_other:
            with open(folder / name, "rb") as file:
                total.update(name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _loaded(folder: Path) -> "SentenceTransformer":
    with needing("text", "text_model"):
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    shows_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        listed = folder / "modules.json"
        for module in json.loads(listed.read_bytes()) if listed.exists() else []:
            if not module["type"].startswith("sentence_transformers."):
                raise ValueError(f"it needs the code {module['type']}")
        safe = {"use_safetensors": True}
        return SentenceTransformer(
            str(folder),
            device="cpu",
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs=safe,
        )
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder} holds no text encoder that can be loaded ({str(error).splitlines()[0]}). "
            "Give one for sentence-transformers, with safetensors weights and no code of its own."
        ) from error
    finally:
        if shows_bars:
            logging.enable_progress_bar()


def _encoded(network: "SentenceTransformer", texts: list[str], *, shows_progress: bool) -> Floats:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1 + count_idle_cores())
    try:
        found = network.encode(texts, normalize_embeddings=True, show_progress_bar=shows_progress)
    finally:
        torch.set_num_threads(before)
    return np.asarray(found, np.float16)
