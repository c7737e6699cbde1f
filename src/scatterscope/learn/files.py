"""Model files: safetensors, with the settings as JSON metadata. Nothing is ever unpickled."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike, atomic_file
from scatterscope.core.results import plain
from scatterscope.core.version import __version__

#: The format in which each kind of model is written, where that is not 1. Older ones still open.
FORMAT_VERSIONS = {"reconstructor": 3}

_DAMAGED = "{}: the model file is damaged ({}). Copy it again from its source, or train again."


@dataclass(frozen=True, eq=False)
class ModelFile:
    """What a model file holds. The tensors are on the CPU."""

    kind: str
    settings: dict[str, Any]
    tensors: dict[str, torch.Tensor]
    format_version: int


def digest(*parts: object) -> str:
    """A hash of arrays, tensors and anything that can become JSON."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, torch.Tensor):
            part = part.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        if isinstance(part, np.ndarray):
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(plain(part), sort_keys=True).encode())
    return total.hexdigest()


def _checksum(header: str, tensors: Mapping[str, torch.Tensor]) -> str:
    names = sorted(tensors)
    layout = [(name, tuple(tensors[name].shape), str(tensors[name].dtype)) for name in names]
    return digest(header, layout, *(tensors[name] for name in names))


def write_model(
    out: PathLike,
    kind: str,
    settings: Mapping[str, Any],
    tensors: Mapping[str, torch.Tensor],
    overwrite: bool = False,
) -> None:
    """Write a model whole or not at all. `settings` is anything that `plain` turns into JSON."""
    stored = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    record = {"kind": kind, "format_version": FORMAT_VERSIONS.get(kind, 1), "version": __version__}
    header = json.dumps({**record, "settings": plain(settings)})
    metadata = {"scatterscope": header, "sha256": _checksum(header, stored)}
    with atomic_file(out, overwrite) as path:
        path.write_bytes(safetensors.torch.save(stored, metadata))


def read_model(path: PathLike, kind: str | None = None) -> ModelFile:
    """Read and verify a model file. With `kind`, refuse any other kind of model."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such model file. Give the file that `train --out` wrote.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            names = file.keys() if "scatterscope" in metadata else []
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path}: not a scatterscope model file, or one that is damaged or cut short "
            f"({error}). Give the file that `train --out` wrote."
        ) from error
    if "scatterscope" not in metadata:
        raise InputError(
            f"{path}: holds another program's weights, not a scatterscope model. "
            "Give the file that `train --out` wrote."
        )
    if metadata.get("sha256") != _checksum(metadata["scatterscope"], tensors):
        raise InputError(_DAMAGED.format(path, "its checksum does not match"))
    header = json.loads(metadata["scatterscope"])
    if header["format_version"] not in range(1, FORMAT_VERSIONS.get(header["kind"], 1) + 1):
        raise InputError(
            f"{path}: model format {header['format_version']} is unknown to scatterscope "
            f"{__version__}. Install scatterscope {header['version']}, which wrote it."
        )
    if kind not in (None, header["kind"]):
        raise InputError(f"{path}: holds a {header['kind']}, but this needs a {kind}.")
    return ModelFile(header["kind"], header["settings"], tensors, header["format_version"])


@contextmanager
def open_model(path: PathLike, kind: str) -> Iterator[ModelFile]:
    """Build a model inside this block: contents that do not fit it get a clear error."""
    contents = read_model(path, kind)
    try:
        yield contents
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: its contents do not make a {kind} in scatterscope {__version__} "
            f"({type(error).__name__}: {error}). Train it again."
        ) from error


def section(tensors: Mapping[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """The tensors named `prefix.something`, by `something`. The inverse of `prefixed`."""
    start = prefix + "."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def prefixed(tensors: Mapping[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """`tensors` under the names `prefix.name`, so that several parts can share one file."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}
