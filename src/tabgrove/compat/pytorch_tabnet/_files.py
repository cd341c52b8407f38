"""Reading the zip files that pytorch-tabnet's `save_model` wrote, without running their code."""

import io
import json
import pickle
import zipfile
from typing import Any

import numpy as np
import torch

from tabgrove.arrays import Floats
from tabgrove.errors import ModelFileError
from tabgrove.tabnet.design import Stack

_NORM = {"scale": "weight", "shift": "bias", "mean": "running_mean", "variance": "running_var"}


def read_their_file(path: Any) -> tuple[dict[str, Any], dict[str, Floats]] | None:
    """The description and the tensors, or None if the file is not theirs."""
    if not zipfile.is_zipfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if "model_params.json" not in archive.namelist():
                return None
            description = json.loads(archive.read("model_params.json"))
            content = io.BytesIO(archive.read("network.pt"))
        if torch.torch_version.TorchVersion(torch.__version__) < "2.10":  # CVE-2026-24747
            raise ModelFileError(f"Before torch 2.10, loading {path} could run code. Upgrade it.")
        tensors = torch.load(content, map_location="cpu", weights_only=True)
        return description, {
            k.removeprefix("tabnet."): v.float().numpy() for k, v in tensors.items()
        }
    except ModelFileError:
        raise
    except (
        zipfile.BadZipFile, pickle.UnpicklingError,
        KeyError, ValueError, RuntimeError, EOFError, AttributeError,
    ) as error:  # fmt: skip
        raise ModelFileError(
            f"{path} is damaged, or holds more than tensors. Save it again with pytorch-tabnet."
        ) from error


def translate(theirs: dict[str, Floats], network: Any) -> dict[str, Floats]:
    """Their tensors under the names, and in the shapes, of our `network`."""
    design = network.body.encoder.design
    steps = range(design.n_steps)
    ours = {k: v.numpy(force=True) for k, v in network.state_dict().items()}
    n_categories = np.count_nonzero(network.body.embeddings.lookups.n_levels)
    tables = [theirs[f"embedder.embeddings.{i}.weight"].T.ravel() for i in range(n_categories)]
    ours["body.embeddings.levels"] = np.concatenate([*tables, [0]], dtype=np.float32)
    ours |= _norms("body.norm", theirs, np.array("encoder.initial_bn"))

    names = ["encoder.initial_splitter", *(f"encoder.feat_transformers.{i}" for i in steps)]
    ours |= _transformers("body.encoder.transformers", theirs, names, design.stack)
    attention = [f"encoder.att_transformers.{i}" for i in steps]
    ours["body.encoder.attention"] = np.array([theirs[f"{a}.fc.weight"].ravel() for a in attention])
    ours |= _norms("body.encoder.attention_norms", theirs, np.char.add(attention, ".bn.bn"))

    if hasattr(network, "decoder"):
        names = [f"decoder.feat_transformers.{i}" for i in steps]
        ours |= _transformers(
            "decoder.transformers", theirs, names, network.decoder.transformers.stack
        )
        ours["decoder.head"] = np.tile(theirs["decoder.reconstruction_layer.weight"], len(steps))
    else:
        heads = [v for k, v in theirs.items() if k.startswith(("final_map", "multi_task_map"))]
        ours["head"] = np.concatenate(heads)
    return ours


def _transformers(
    prefix: str, theirs: dict[str, Floats], names: list[str], stack: Stack
) -> dict[str, Floats]:
    blocks = [f".shared.glu_layers.{i}" for i in range(stack.n_shared)]
    blocks += [f".specifics.glu_layers.{i}" for i in range(stack.n_independent)]
    layers = np.char.add(np.array(names)[:, None], blocks)
    linear = np.empty(stack.n_weights, np.float32)
    for (number, block), name in np.ndenumerate(layers):
        stack.matrix(linear, number, block)[:] = theirs[f"{name}.fc.weight"]
    norms = _norms(f"{prefix}.norms", theirs, np.char.add(layers, ".bn.bn"))
    return {f"{prefix}.linear": linear} | norms


def _norms(prefix: str, theirs: dict[str, Floats], names: Any) -> dict[str, Floats]:
    return {
        f"{prefix}.{part}": np.reshape(
            [theirs[f"{n}.{its}"] for n in names.flat], (*names.shape, -1)
        )
        for part, its in _NORM.items()
    }
