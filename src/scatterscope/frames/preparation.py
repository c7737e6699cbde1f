"""The steps from a camera frame to a prepared one, as values that a model file can hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.mosaic import fill_cells
from scatterscope.frames.options import Region


@dataclass(frozen=True, eq=False)
class Preparation:
    """Crop to `region`, multiply by `gain`, subtract `background`, and bin.

    `frame_shape` is that of a camera frame. `gain` (the inverse flat field) and `background` (the
    mean one, after the gain) are unbinned and have the region's shape.
    """

    frame_shape: tuple[int, int]
    region: Region
    bin: int = 1
    gain: np.ndarray | None = None
    background: np.ndarray | None = None
    #: The place in each 2×2 cell of the one colour that is kept of a mosaic.
    mosaic: int | None = None

    def apply(self, frames: np.ndarray, *, binned: bool = True) -> np.ndarray:
        """Prepare one camera frame, or a stack of them, as float32."""
        if tuple(frames.shape[-2:]) != self.frame_shape:
            raise InputError(
                f"The frames have the shape {tuple(frames.shape)}, but the preparation is for "
                "{}×{} pixels. Give whole, unbinned camera frames.".format(*self.frame_shape)
            )
        frames = frames if self.mosaic is None else fill_cells(np.asarray(frames), self.mosaic)
        prepared = np.asarray(frames)[..., self.region.rows, self.region.columns]
        if self.gain is not None:
            prepared = prepared * self.gain
        if self.background is not None:
            prepared = prepared - self.background
        prepared = bin_frames(prepared, self.bin if binned else 1)
        if not np.isfinite(prepared).all():
            raise InputError("A frame holds NaN or infinity. Give frames with finite values.")
        return prepared

    def settings(self) -> dict[str, Any]:
        """The part that is stored as JSON."""
        steps = {
            "frame_shape": list(self.frame_shape),
            "region": list(self.region),
            "bin": self.bin,
        }
        return steps if self.mosaic is None else steps | {"mosaic": self.mosaic}

    def arrays(self) -> dict[str, np.ndarray]:
        """The part that is stored as arrays."""
        maps = {"gain": self.gain, "background": self.background}
        return {name: image for name, image in maps.items() if image is not None}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Preparation":
        """The preparation that gave these `settings()` and `arrays()`."""
        height, width = settings["frame_shape"]
        maps = {name: np.asarray(arrays[name]) for name in ("gain", "background") if name in arrays}
        region, mosaic = Region(*settings["region"]), settings.get("mosaic")
        return cls((height, width), region, settings["bin"], mosaic=mosaic, **maps)
