"""What a target looks like at any value of its parameters and any place in the frame.

    mean = brightness · response(θ, shift) + floor + lighting · ground

A fit's unknowns are in that order: θ, then x and y if the target `moves`, brightness, floor, and
lighting if there is a ground. The response covers a window, which moves in whole pixels.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scatterscope.scene.noise_law import NoiseLaw
from scatterscope.scene.shift import shift_matrices
from scatterscope.scene.spline import Spline
from scatterscope.scene.surface import Surface

#: Shifts within a window are tabulated in so many steps of a pixel, up to so many pixels. The slope
#: covers the rest of a step, which leaves an error below 10⁻⁴ px.
PHASES, FURTHEST = 64, 2
#: Of samples with fewer features than this, the floor is not fitted.
FEWEST_FOR_FLOOR = 16
#: The slopes of so many pixels stay in the processor's cache.
_BLOCK_PIXELS = 2**16


@lru_cache(maxsize=8)
def _shifters(size: int) -> np.ndarray:
    """(phase, value or slope, new, old) matrices that move a line of pixels."""
    shifts = np.arange(-FURTHEST * PHASES, FURTHEST * PHASES + 1) / PHASES
    return np.stack([shift_matrices(size, shifts, slope) for slope in (False, True)], axis=1)


@lru_cache(maxsize=8)
def _interpolators(size: int) -> np.ndarray:
    """The same for values alone, which give zero where they would extrapolate and magnify noise."""
    source = (
        np.arange(size) - np.arange(-FURTHEST * PHASES, FURTHEST * PHASES + 1)[:, None] / PHASES
    )
    return _shifters(size)[:, 0] * ((source > -0.2) & (source < size - 0.8))[..., None]


def moved(maps: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Each of the (frame, row, column) noisy `maps` at its own (x, y) shift."""
    shifts = shifts.clip(-FURTHEST, FURTHEST)
    across, down = (np.rint(shifts * PHASES).astype(int) + FURTHEST * PHASES).T
    height, width = maps.shape[1:]
    return _interpolators(height)[down] @ maps @ _interpolators(width)[across].mT


class Windows:
    """Cuts windows of one `shape` from (frame, row, column) maps, padded with zeros."""

    def __init__(self, maps: np.ndarray, shape: tuple[int, ...], margin: tuple[int, ...]) -> None:
        self.margin, (rows, columns) = np.array(margin[::-1]), margin
        self.padded = np.zeros(
            (len(maps), maps.shape[1] + 2 * rows, maps.shape[2] + 2 * columns), np.float32
        )
        self.inner = self.padded[:, rows : rows + maps.shape[1], columns : columns + maps.shape[2]]
        self.inner[...] = maps
        self.views = sliding_window_view(self.padded, shape, (1, 2), writeable=True)

    def __call__(self, frame: np.ndarray | int, corner: np.ndarray) -> np.ndarray:
        """(window, pixel) values, for the (x, y) of each window's first pixel."""
        x, y = (corner + self.margin).T
        return self.views[frame, y, x].reshape(len(corner), -1)

    def add(self, frame: int, corners: np.ndarray, values: np.ndarray) -> None:
        for (x, y), window in zip((corners + self.margin).tolist(), values, strict=True):
            self.views[frame, y, x] += window.reshape(self.views.shape[3:])


@dataclass(frozen=True, eq=False)
class Response:
    """The calibrated mean and noise of one or more targets, in prepared pixels.

    Attributes:
        maps: (target, function, row, column) coefficients of the `surface`.
        corners: The (x, y) of each window's first pixel, at a shift of zero.
        centres: The (x, y) of each target there.
        lift: What is added to the response before its root is interpolated, or None for no root.
        live: The frame's pixels that show light.
        ground: The static pattern, about its mean.
        vignetting: The share of a target's light that reaches each pixel.
    """

    surface: Surface
    maps: np.ndarray
    corners: np.ndarray
    centres: np.ndarray
    moves: bool
    lift: float | None
    law: NoiseLaw
    live: np.ndarray
    ground: np.ndarray | None = None
    vignetting: np.ndarray | None = None
    #: How many frames the ground is the mean of. Only calibration needs it.
    ground_frames: float = np.inf

    @property
    def parameters(self) -> int:
        return len(self.surface.splines)

    @property
    def shift(self) -> slice:
        """The places of x and y among the unknowns."""
        return slice(self.parameters, self.brightness)

    @property
    def brightness(self) -> int:
        """The place of the brightness among the unknowns."""
        return self.parameters + 2 * self.moves

    @property
    def unknowns(self) -> int:
        return self.brightness + 2 + (self.ground is not None)

    @property
    def window(self) -> tuple[int, ...]:
        return self.maps.shape[2:]

    @property
    def has_floor(self) -> bool:
        return self.maps[0, 0].size >= FEWEST_FOR_FLOOR

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """The noise law, continued below the calibration's darkest pixel for dimmer frames."""
        law = self.law
        excess = mean - np.float32(law.base)
        variance = excess * np.float32(law.gain)
        if law.speckle:
            variance += np.float32(law.speckle) * np.maximum(excess, 0) ** 2
        variance += np.float32(law.dark)
        return np.maximum(variance, np.float32(0.2 * law.dark), out=variance)

    @cached_property
    def margin(self) -> tuple[int, ...]:
        """The (rows, columns) by which a window may overhang the frame."""
        before = (self.centres - self.corners)[:, ::-1]
        widest = np.maximum(before, self.window - before).max(axis=0)
        return tuple((self.moves * (np.ceil(widest).astype(int) + 3)).tolist())

    def cut(self, maps: np.ndarray) -> Windows:
        return Windows(maps, self.window, self.margin)

    def blocks(self, count: int) -> list[slice]:
        """Of so many frames, those that are fitted together."""
        size = max(1, min(_BLOCK_PIXELS // self.maps[0, 0].size, 2**21 // self.live.size))
        return [slice(start, start + size) for start in range(0, count, size)]

    @cached_property
    def statics(self) -> tuple[Windows, Windows | None, Windows | None]:
        """`live`, `ground` and `vignetting`, to cut windows from."""
        ground, vignetting = (
            None if image is None else self.cut(image[None])
            for image in (self.ground, self.vignetting)
        )
        return self.cut(self.live[None]), ground, vignetting

    def images(self, target: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """(fit, ..., pixel) sums of each `target`'s maps, with (fit, ..., function) weights."""
        maps = self.maps.reshape(*self.maps.shape[:2], -1)
        basis = basis.astype(np.float32)
        if len(maps) == 1:
            return (basis.reshape(-1, basis.shape[-1]) @ maps[0]).reshape(*basis.shape[:-1], -1)
        # Few splines are not zero at any one label, and reading all maps would take the longest.
        used = np.asarray(basis.reshape(len(basis), -1, basis.shape[-1]).any(axis=1))
        spans = zip(used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), strict=True)
        images = np.empty((*basis.shape[:-1], maps.shape[2]), np.float32)
        for row, (first, last) in enumerate(spans):
            np.matmul(basis[row, ..., first:last], maps[target[row], first:last], out=images[row])
        return images

    def _smooth(self, images: np.ndarray) -> np.ndarray:
        if self.lift is None:
            return images
        return np.sqrt(np.maximum(images + np.float32(self.lift), np.float32(0.1 * self.lift)))

    @cached_property
    def _moved_across(self) -> np.ndarray:
        """Of a single image: (phase, value or slope, row, column), moved along x."""
        return self._smooth(self.maps[0, 0]) @ _shifters(self.window[1]).mT

    def light(self, target: np.ndarray, theta: np.ndarray, phase: np.ndarray) -> np.ndarray:
        """(fit, 1 + unknown, pixel): the response, and its slopes along θ, x and y.

        `phase` is the shift within the window, as (x, y) in steps of 1 / `PHASES`.
        """
        count, parameters, (height, width) = len(target), self.parameters, self.window
        single = self.moves and self.maps.shape[:2] == (1, 1)
        if not single:
            images = self.images(target, self.surface.basis_and_slopes(theta))
            if not self.moves:
                return images
        x, y = (phase + FURTHEST * PHASES).T
        down = _shifters(height)[y]
        light: np.ndarray = np.empty((count, parameters + 3, height, width), np.float32)
        if single:
            across = self._moved_across[x]
        else:
            images = images.reshape(count, -1, height, width)
            smooth, shifter = self._smooth(images[:, :1]), _shifters(width)[x].mT
            across = smooth @ shifter
            slopes = images[:, 1:] if self.lift is None else images[:, 1:] / (2 * smooth)
            np.matmul(down[:, :1], slopes @ shifter[:, :1], out=light[:, 1:-2])
        np.matmul(down[:, :1], across, out=light[:, : parameters + 2 : parameters + 1])
        np.matmul(down[:, 1], across[:, 0], out=light[:, -1])
        light = light.reshape(count, parameters + 3, -1)
        if self.lift is not None:
            root = light[:, :1].copy()
            light *= root
            light[:, 1:] *= 2
            light[:, 0] -= np.float32(self.lift)
        return light

    def for_frames(self, shape: tuple[int, ...]) -> "Response":
        """The same targets in frames of another size, of which nothing static is known."""
        return dataclasses.replace(self, live=np.ones(shape, bool), ground=None, vignetting=None)

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings and the arrays that `restore` takes."""
        splines = [{"knots": s.knots, "degree": s.degree} for s in self.surface.splines]
        settings = {"splines": splines, "moves": self.moves, "lift": self.lift, "law": self.law}
        return settings, {k: v for k, v in vars(self).items() if k in _ARRAYS and v is not None}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, Any]) -> "Response":
        splines = (Spline(np.array(s["knots"]), s["degree"]) for s in settings["splines"])
        return cls(
            Surface(tuple(splines)),
            moves=settings["moves"],
            lift=settings["lift"],
            law=NoiseLaw(**settings["law"]),
            **{name: arrays[name] for name in _ARRAYS if name in arrays},
        )


_ARRAYS = ("maps", "corners", "centres", "live", "ground", "vignetting")
