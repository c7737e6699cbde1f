"""A calibrated model: an estimator of named parameters, with its preparation and its units."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike
from scatterscope.core.progress import track
from scatterscope.core.units import Scale
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.options import Region
from scatterscope.frames.preparation import Preparation
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.files import open_model, write_model
from scatterscope.locate.fit.backdrop import ground_of, mean_background
from scatterscope.locate.fit.clipping import clipped_pixels
from scatterscope.locate.fit.fitter import ClippedReader, Fitter
from scatterscope.locate.model import Position, as_arrays, as_tensors, without_paths
from scatterscope.locate.patches import Patches, raw_frames
from scatterscope.locate.presets import FIT, REGRESSORS, estimator_class
from scatterscope.locate.readings import Coverage, Readings, Regression

KIND = "calibration"


@dataclass(frozen=True, eq=False, repr=False)
class CalibratedModel:
    """Gives the labelled `parameters`, in their `units`, and the offset of each localised target.

    `training_frames` describes the frames that it was calibrated on.
    """

    arch: str
    estimator: Fitter | Regression
    parameters: tuple[str, ...]
    units: tuple[str | None, ...]
    coverage: Coverage
    preparation: Preparation
    scale: Scale
    training_frames: Mapping[str, Any]
    patches: Patches | None = None

    def __repr__(self) -> str:
        rows, columns = self.preparation.frame_shape
        return f"CalibratedModel({self.arch} of {', '.join(self.columns)}, for {rows}×{columns})"

    @property
    def targets(self) -> int:
        """How many localised targets it was calibrated on."""
        fitter = self.estimator
        return (
            len(fitter.response.maps) * fitter.response.moves if isinstance(fitter, Fitter) else 0
        )

    @cached_property
    def columns(self) -> dict[str, str | None]:
        """The unit of each value in the table."""
        columns = dict(zip(self.parameters, self.units, strict=True))
        if self.targets and not {"x", "y"} & set(map(str.lower, columns)):
            columns |= dict.fromkeys("xy", self.scale.unit)
        return columns

    @property
    def places(self) -> np.ndarray:
        """Where each target sat in training, as (x, y) on the camera, in the unit of x and y."""
        if not isinstance(fitter := self.estimator, Fitter) or not self.targets:
            return np.zeros((0, 2))
        steps, centres = self.preparation, fitter.response.centres - fitter.readout[-2:, -1]
        return (steps.region[:2] + centres * steps.bin + (steps.bin - 1) / 2) * self.scale.per_pixel

    def finds_alike_in(self, shape: tuple[int, ...]) -> bool:
        """Whether unbinned frames of this size are searched for the like of its targets."""
        steps = self.preparation
        own = steps.region.height, steps.region.width
        if not isinstance(self.estimator, Fitter) or not self.targets or tuple(shape) == own:
            return False
        if np.all(np.array(shape) >= own):
            return True
        # Frames that the camera has binned would pass for those of targets at other depths.
        binned = any(tuple(np.array(steps.frame_shape) // n) == tuple(shape) for n in (2, 3, 4, 8))
        fits = np.all(np.array(shape) // steps.bin >= self.estimator.response.window)
        return bool(fits and not binned and (self.parameters or self.targets > 1))

    def _converted(self, found: Readings, region: Region) -> Readings:
        """Readings of frames of `region`, with x and y in the model's unit."""
        count, steps = len(self.parameters), self.preparation
        confident = found.confident & self.coverage(found.values[:, :count])
        values, sigma = found.values[:, : len(self.columns)], found.sigma[:, : len(self.columns)]
        if len(self.columns) > count:
            values[:, count:] *= steps.bin
            values[:, count:] += np.subtract(region[:2], steps.region[:2])
            values[:, count:] *= self.scale.per_pixel
            sigma[:, count:] *= steps.bin * self.scale.per_pixel
        return Readings(found.frame, found.target, values, sigma, confident)

    def _table(self, found: Readings, numbers: np.ndarray, alike: bool) -> pd.DataFrame:
        table = {"frame": numbers[found.frame]}
        if several := alike or self.targets > 1:
            table["target"] = found.target
        table |= dict(zip(self.columns, found.values.T, strict=True))
        table |= {f"sigma_{name}": s for name, s in zip(self.columns, found.sigma.T, strict=True)}
        if several:
            assert isinstance(self.estimator, Fitter)
            own = np.where(found.target < self.targets, found.target, self.estimator.typical)
            table["x0"], table["y0"] = self.places[own].T
        return pd.DataFrame(table | {"confident": found.confident})

    def _reader(
        self, shape: tuple[int, ...], background: PreparedFrames | None = None
    ) -> ClippedReader:
        """For prepared frames of `shape`, under any other `background` than the model's own."""
        estimator = self.estimator
        if not isinstance(estimator, Fitter):
            read = estimator.reader()
            return lambda frames, clipped: read(frames)
        if not estimator.response.moves:
            return estimator.reader()
        if alike := tuple(shape) != estimator.response.live.shape:
            estimator = estimator.under(live=np.ones(shape, bool), ground=None, vignetting=None)
        if background is not None:
            mean = bin_frames(background.unbinned_mean, background.bin)
            error = np.sqrt(estimator.response.variance(mean) / len(background))
            estimator = estimator.under(ground=ground_of(mean, error))
        return estimator.reader(alike)

    @property
    def _chunk_pixels(self) -> int:
        """How many unbinned pixels are prepared at once."""
        on_device = isinstance(self.estimator, Fitter) and self.estimator.response.device
        return 2**24 if on_device else 2**21

    @cached_property
    def _live_readers(self) -> dict[tuple[int, ...], ClippedReader]:
        return {}

    def predict(self, frames: np.ndarray | torch.Tensor) -> Position | pd.DataFrame:
        """Measure one raw camera frame, or a stack of them.

        A model of one position gives a `Position`. Any other, or one that is given larger frames,
        gives the rows of a table. Targets are followed from one call to the next.
        """
        steps, raw = self.preparation, raw_frames(frames)
        if steps.frame_shape[0] == 1 and raw.shape[-1:] == steps.frame_shape[1:]:
            raw = raw[..., None, :] if raw.ndim < 3 else raw
        if raw.ndim not in (2, 3) or not raw.size:
            raise InputError(f"Give one frame or a stack of frames, not the shape {raw.shape}.")
        stack = raw if raw.ndim == 3 else raw[None]
        if alike := raw.shape[-2:] != steps.frame_shape and self.finds_alike_in(raw.shape[-2:]):
            region = Region(0, 0, *raw.shape[:-3:-1])
            steps = Preparation(raw.shape[-2:], region, steps.bin, mosaic=steps.mosaic)
        plain = steps if steps.background is None else replace(steps, background=None)
        parts, size = [], max(1, self._chunk_pixels // stack[0].size)
        for start in range(0, len(stack), size):
            block = stack[start : start + size]
            if self.patches is not None and not alike:
                block = self.patches.applied(block, steps)
            unbinned = plain.apply(block, binned=False)
            light = unbinned if steps.bin == 1 else bin_frames(unbinned, steps.bin)
            if light.shape[1:] not in self._live_readers:
                self._live_readers[light.shape[1:]] = self._reader(light.shape[1:])
            found = self._live_readers[light.shape[1:]](light, clipped_pixels(unbinned, steps))
            parts.append(found._replace(frame=found.frame + start))
        found = self._converted(Readings.joined(parts), steps.region)
        if self.parameters or self.targets > 1 or alike:
            return self._table(found, np.arange(len(stack)), alike)
        position = Position._make([*found.values.T, *found.sigma.T, found.confident])
        return position if raw.ndim == 3 else Position(*(values.item() for values in position))

    def table(self, frames: PreparedFrames, new_background: bool = False) -> pd.DataFrame:
        """The table of frames under the model's preparation, or of another size."""
        alike = frames.region[2:] != self.preparation.region[2:]
        read = self._reader(frames.shape[1:], frames.background if new_background else None)
        background, steps = mean_background(frames), frames.preparation
        steady = frames.describe().get("background_method") != "savgol"
        if new_background and not self.targets and self.preparation.background is not None:
            background, steady = bin_frames(self.preparation.background, frames.bin), False
        size = max(1, self._chunk_pixels // (frames.region.height * frames.region.width))
        parts, starts = (
            [],
            range(0, len(frames), min(size, 8) if alike or self.targets > 1 else size),
        )
        for start in track(starts, "Measuring", len(starts)):
            unbinned = frames.read(start, start + starts.step, binned=False, subtract=False)
            if steady:
                light = bin_frames(unbinned, frames.bin)
            else:
                light = frames.read(start, start + starts.step) + np.float32(background)
            found = read(light, clipped_pixels(unbinned, steps))
            parts.append(found._replace(frame=found.frame + start))
        return self._table(
            self._converted(Readings.joined(parts), frames.region), frames.index, alike
        )

    def uncorrected(self) -> "CalibratedModel":
        """It has no bias spline to leave out."""
        return self

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write the model file."""
        estimator, arrays = self.estimator.stored()
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {"estimator": estimator, "preparation": self.preparation.settings()}
        settings["training_frames"] = without_paths(self.training_frames)
        parts = {
            "estimator": arrays,
            "coverage": {name: getattr(self.coverage, name) for name in ("low", "high", "points")},
            "preparation": self.preparation.arrays(),
            "patches": vars(self.patches) if self.patches else {},
        }
        tensors: dict[str, torch.Tensor] = {}
        for prefix, part in parts.items():
            tensors |= as_tensors(part, prefix)
        write_model(out, KIND, settings, tensors, overwrite)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device = "auto") -> "CalibratedModel":
        """Read a model file."""
        target = resolve_device(device)
        with open_model(path, KIND) as stored:
            settings = stored.settings

            def arrays(prefix: str) -> dict[str, np.ndarray]:
                return as_arrays(stored.tensors, prefix)

            arch = settings["arch"]
            kind = Fitter if arch == FIT else estimator_class(REGRESSORS, arch, path)
            return cls(
                arch,
                kind.restore(settings["estimator"], arrays("estimator")).to(target),
                tuple(settings["parameters"]),
                tuple(settings["units"]),
                Coverage(**arrays("coverage")),
                Preparation.restore(settings["preparation"], arrays("preparation")),
                Scale(**settings["scale"]),
                settings["training_frames"],
                Patches(**arrays("patches")) if arrays("patches") else None,
            )


_SETTINGS = ("arch", "parameters", "units", "scale")
