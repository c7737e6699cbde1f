"""A trained localiser: an estimator with the preparation and the unit that it was trained for."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.files import open_model, prefixed, section, write_model
from scatterscope.locate.estimator import Estimator
from scatterscope.locate.exposure import Exposure
from scatterscope.locate.patches import Patches, raw_frames
from scatterscope.locate.presets import PRESETS, estimator_class

KIND = "localiser"


class Position(NamedTuple):
    """Numbers for one frame, or arrays for a stack, in the localiser's unit."""

    x: Any
    y: Any
    sigma_x: Any
    sigma_y: Any
    confident: Any


def without_paths(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record of frames for a file that is shared. It says which had files, not their names."""
    kept = {key: value for key, value in record.items() if key != "source"}
    return kept | {key: True for key in ("background", "flat") if key in record}


def as_tensors(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, torch.Tensor]:
    """A section of a model file. Empty arrays are left out."""
    return prefixed({k: torch.tensor(np.array(a)) for k, a in arrays.items() if a.size}, prefix)


def as_arrays(tensors: Mapping[str, torch.Tensor], prefix: str) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in section(tensors, prefix).items()}


@dataclass(frozen=True, eq=False, repr=False)
class Localiser:
    """Gives the target's offset from where it sat in the training frames.

    `training_frames` describes the frames that it was trained on.
    """

    arch: str
    estimator: Estimator
    preparation: Preparation
    scale: Scale
    training_frames: Mapping[str, Any]
    patches: Patches | None = None
    exposure: Exposure | None = None

    def __repr__(self) -> str:
        rows, columns = self.preparation.frame_shape
        return f"Localiser({self.arch}, for frames of {rows}×{columns}, in {self.scale.unit})"

    def predict(self, frames: np.ndarray | torch.Tensor) -> Position:
        """Locate the target in one raw (row, column) camera frame, or in a stack of them."""
        raw = raw_frames(frames)
        if raw.ndim not in (2, 3) or not raw.size:
            raise InputError(f"Give one frame or a stack of frames, not the shape {raw.shape}.")
        if raw.ndim == 2:
            found = self.locate(self._prepared(raw)[None])
            return Position(*(values.item() for values in found))
        size = max(1, 2**22 // raw[0].size)
        blocks = (self._prepared(raw[at : at + size]) for at in range(0, len(raw), size))
        return Position(*map(np.concatenate, zip(*map(self.locate, blocks), strict=True)))

    def _prepared(self, raw: np.ndarray) -> np.ndarray:
        steps = self.preparation
        return steps.apply(self.patches.applied(raw, steps) if self.patches else raw)

    @cached_property
    def _background(self) -> np.ndarray | float:
        steps = self.preparation
        return 0.0 if steps.background is None else bin_frames(steps.background, steps.bin)

    def locate(self, prepared: np.ndarray, new_background: bool = False) -> Position:
        """Locate the target in a stack of frames that are already prepared."""
        widening: np.ndarray | float = 1.0
        if self.exposure is not None:
            own = None if new_background else self._background
            prepared, widening = self.exposure.matched(prepared, own)
        with torch.inference_mode():
            found = self.estimator(torch.from_numpy(prepared).to(self.estimator.sigma_scale.device))
        lengths = torch.cat([found.position, found.sigma], 1).cpu().numpy().astype(float)
        x, y, sigma_x, sigma_y = lengths.T * (self.preparation.bin * self.scale.per_pixel)
        return Position(x, y, sigma_x * widening, sigma_y * widening, found.confident.cpu().numpy())

    def table(self, frames: PreparedFrames, new_background: bool = False) -> pd.DataFrame:
        """frame, x, y, sigma_x, sigma_y and confident, for frames under the model's preparation."""
        total = -(-len(frames) // frames.chunk_frames())
        chunks = track(frames.chunks(), "Locating", total)
        found = (self.locate(chunk, new_background) for chunk in chunks)
        columns = Position(*map(np.concatenate, zip(*found, strict=True)))
        return pd.DataFrame({"frame": frames.index, **columns._asdict()})

    def uncorrected(self) -> "Localiser":
        """The same localiser without the spline that corrects the bias of the paper's networks."""
        return dataclasses.replace(self, estimator=self.estimator.uncorrected())

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write the model file."""
        settings = {
            "arch": self.arch,
            "estimator": self.estimator.settings,
            "preparation": self.preparation.settings(),
            "scale": self.scale,
            "training_frames": without_paths(self.training_frames),
        }
        maps = {name: torch.tensor(image) for name, image in self.preparation.arrays().items()}
        tensors = prefixed(self.estimator.state_dict(), "estimator") | prefixed(maps, "preparation")
        for prefix, part in (("patches", self.patches), ("exposure", self.exposure)):
            tensors |= as_tensors(vars(part) if part else {}, prefix)
        write_model(out, KIND, settings, tensors, overwrite)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device = "auto") -> "Localiser":
        """Read a model file."""
        target = resolve_device(device)
        with open_model(path, KIND) as stored, torch.random.fork_rng(devices=[]):
            settings = stored.settings
            build = estimator_class(PRESETS, settings["estimator"]["family"], path)
            estimator = build(**settings["estimator"])
            estimator.load_state_dict(section(stored.tensors, "estimator"))
            steps = Preparation.restore(
                settings["preparation"], section(stored.tensors, "preparation")
            )
            scale, frames = Scale(**settings["scale"]), settings["training_frames"]
            patches, exposure = (as_arrays(stored.tensors, key) for key in ("patches", "exposure"))
            more = (
                Patches(**patches) if patches else None,
                Exposure(**exposure) if exposure else None,
            )
            return cls(settings["arch"], estimator.to(target).eval(), steps, scale, frames, *more)
