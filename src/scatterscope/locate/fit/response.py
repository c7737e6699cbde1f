"""What a target looks like at any value of its parameters and any place in the frame.

    mean = brightness · response(θ, shift) + floor + lighting · ground

A fit's unknowns are in that order: θ, then x and y if the target `moves`, brightness, floor, and
lighting if there is a ground. The response covers a window, which moves in whole pixels.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from scatterscope.locate.fit.arrays import (
    Array,
    TensorSurface,
    cast,
    library,
    put,
    windows_of,
    zeros,
)
from scatterscope.scene.noise_law import NoiseLaw
from scatterscope.scene.shift import shift_matrices
from scatterscope.scene.spline import Spline
from scatterscope.scene.surface import Surface

#: Shifts within a window are tabulated in so many steps of a pixel, up to so many pixels. The slope
#: covers the rest of a step, which leaves an error below 10⁻⁴ px.
PHASES, FURTHEST = 64, 2
#: The information that holds an unknown at its value.
HELD = 1e20
#: Of samples with fewer features than this, the floor is not fitted.
FEWEST_FOR_FLOOR = 16
#: The pixels of a block's windows and of its frames. The first pair stays in a processor's cache,
#: and the second keeps a GPU busy in about 1 GB.
_BLOCK_PIXELS = (2**16, 2**21), (2**22, 2**24)
#: Within this share of the way from the floor to its ceiling, clipping has not bent a response.
_STRAIGHT = 0.85


@lru_cache(maxsize=16)
def _shifters(size: int, device: torch.device | None) -> Array:
    """(phase, value or slope, new, old) matrices that move a line of pixels."""
    shifts = np.arange(-FURTHEST * PHASES, FURTHEST * PHASES + 1) / PHASES
    matrices = [shift_matrices(size, shifts, slope) for slope in (False, True)]
    return put(np.stack(matrices, axis=1), device)


@lru_cache(maxsize=16)
def _interpolators(size: int, device: torch.device | None) -> Array:
    """The same for values alone, which give zero where they would extrapolate and magnify noise."""
    source = (
        np.arange(size) - np.arange(-FURTHEST * PHASES, FURTHEST * PHASES + 1)[:, None] / PHASES
    )
    inside = (source > -0.2) & (source < size - 0.8)
    return put(_shifters(size, None)[:, 0] * inside[..., None], device)


def moved(maps: Array, shifts: Array) -> Array:
    """Each of the (frame, row, column) noisy `maps` at its own (x, y) shift."""
    phases = cast((shifts.clip(-FURTHEST, FURTHEST) * PHASES).round(), "int64")
    across, down = (phases + FURTHEST * PHASES).T
    device = None if library(maps) is np else maps.device
    rows, columns = (_interpolators(side, device) for side in maps.shape[1:])
    return rows[down] @ maps @ columns[across].mT


class Windows:
    """Cuts windows of one `shape` from (frame, row, column) maps, padded with zeros.

    `clipped` marks the pixels of camera frames that are at full scale.
    """

    def __init__(
        self, maps: Array, shape: tuple[int, ...], margin: tuple[int, ...], clipped: Array = None
    ) -> None:
        self.margin = rows, columns = tuple(map(int, margin))
        count, height, width = maps.shape
        self.padded = zeros(maps, count, height + 2 * rows, width + 2 * columns, dtype="float32")
        self.inner = self.padded[:, rows : rows + height, columns : columns + width]
        self.inner[...] = maps
        self.views = windows_of(self.padded, shape)
        self.clipped: Windows | None = None if clipped is None else Windows(clipped, shape, margin)

    def __call__(self, frame: Array, corner: Array) -> Array:
        """(window, pixel) values, for the (x, y) of each window's first pixel."""
        y, x = corner[:, 1] + self.margin[0], corner[:, 0] + self.margin[1]
        return self.views[frame, y, x].reshape(len(corner), -1)

    def add(self, frame: int, corners: np.ndarray, values: np.ndarray) -> None:
        for (x, y), window in zip((corners + self.margin[::-1]).tolist(), values, strict=True):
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
        level: The floor of the calibration.
        ceiling: The light at which the calibration was clipped, if it was.
        leverage: W, where |basis · W|² is the variance that the calibration has left in the
            response, over that of one frame. It is None for the calibration's own frames.
        device: Where `placed` holds its tensors, or None for NumPy.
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
    level: float | None = None
    ceiling: float | None = None
    leverage: np.ndarray | None = None
    device: torch.device | None = None

    @cached_property
    def placed(self) -> "Response":
        """The same with its arrays on its `device`, to which they are sent once."""
        if self.device is None or isinstance(self.surface, TensorSurface):
            return self
        arrays = {name: self.put(getattr(self, name)) for name in _ARRAYS}
        surface = TensorSurface.of(self.surface, self.device)
        placed = dataclasses.replace(self, surface=surface, **arrays)
        vars(placed).update({name: self.put(getattr(self, name)) for name in _CONSTANTS})
        vars(placed).update(margin=self.margin)
        return placed

    def put(self, array: Array) -> Array:
        return put(array, self.device)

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
        return tuple(self.maps.shape[2:])

    @property
    def pixels(self) -> int:
        return self.window[0] * self.window[1]

    @property
    def has_floor(self) -> bool:
        return self.pixels >= FEWEST_FOR_FLOOR

    @cached_property
    def stiffness(self) -> Array:
        """What is added to the diagonal of the information, to keep the unknowns finite."""
        prior = np.full(self.unknowns, 1e-12)
        prior[: self.parameters] = (10 * np.ptp(self.surface.limits, axis=1)) ** -2.0
        prior[self.shift] = 1e-4
        if self.ground is not None:
            prior[-1] = 1
        if not self.has_floor:
            prior[self.brightness + 1] = HELD
        return prior

    @cached_property
    def strides(self) -> Array:
        """The changes of θ, x and y over which the response is nearly straight."""
        return np.concatenate([self.surface.steps, np.ones(2 * self.moves)])

    @cached_property
    def extent(self) -> Array:
        """The frame's (width, height)."""
        return np.array(self.live.shape[::-1], float)

    def variance(self, mean: Array) -> Array:
        """The noise law, continued below the calibration's darkest pixel for dimmer frames."""
        law = self.law
        excess = mean - law.base
        variance = excess * law.gain
        if law.speckle:
            variance += law.speckle * excess.clip(min=0) ** 2
        variance += law.dark
        return variance.clip(min=0.2 * law.dark)

    @property
    def flawed(self) -> bool:
        """Whether the calibration's noise or its clipping makes some pixels count for less."""
        return self.leverage is not None or self.ceiling is not None

    def trust(self, variance: Array, light: Array, values: Array) -> tuple[Array, Array]:
        """Each (fit, pixel)'s `variance` with the response's own error, and whether it counts.

        `light` is what lay on the calibration's floor there. At a brightness b and a leverage h,
        the response's noise adds b² h times the calibration's variance. That is over 1 + b h, which
        `Precision` puts back, so it changes nothing unless the target outshines its floor by more
        than in the calibration. Then the wings, which are the worst known, count for less.
        """
        assert self.level is not None
        then, known = light + self.level, True
        if self.ceiling is not None:
            known = light < _STRAIGHT * (self.ceiling - self.level)
        if self.leverage is not None:
            theta = values[:, : self.parameters].clip(*self.surface.limits.T)
            leverage = ((self.surface.basis(theta) @ self.leverage) ** 2).sum(axis=1)
            brightness = values[:, self.brightness].clip(min=0)
            own = 1 / (1 + brightness * leverage)
            own, inherited = (cast(v, "float32")[:, None] for v in (own, brightness * (1 - own)))
            variance = own * variance + inherited * self.variance(then)
        return variance, known

    @cached_property
    def margin(self) -> tuple[int, ...]:
        """The (rows, columns) by which a window may overhang the frame."""
        before = (self.centres - self.corners)[:, ::-1]
        widest = np.maximum(before, self.window - before).max(axis=0)
        return tuple((self.moves * (np.ceil(widest).astype(int) + 3)).tolist())

    def cut(self, maps: Array, clipped: Array = None) -> Windows:
        return Windows(maps, self.window, self.margin, clipped)

    def blocks(self, count: int) -> list[slice]:
        """Of so many frames, those that are fitted together."""
        windows, frames = _BLOCK_PIXELS[self.device is not None]
        size = max(1, min(windows // self.pixels, frames // math.prod(self.live.shape)))
        return [slice(start, start + size) for start in range(0, count, size)]

    @cached_property
    def statics(self) -> tuple[Windows, Windows | None, Windows | None]:
        """`live`, `ground` and `vignetting`, to cut windows from."""
        ground, vignetting = (
            None if image is None else self.cut(image[None])
            for image in (self.ground, self.vignetting)
        )
        return self.cut(self.live[None]), ground, vignetting

    def images(self, target: Array, basis: Array) -> Array:
        """(fit, ..., pixel) sums of each `target`'s maps, with (fit, ..., function) weights."""
        maps = self.maps.reshape(*self.maps.shape[:2], -1)
        basis = cast(basis, "float32")
        if len(maps) == 1:
            return (basis.reshape(-1, basis.shape[-1]) @ maps[0]).reshape(*basis.shape[:-1], -1)
        # Few splines are not zero at any one label, and reading all maps would take the longest.
        used = np.asarray(basis.reshape(len(basis), -1, basis.shape[-1]).any(axis=1))
        spans = zip(used.argmax(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), strict=True)
        images = np.empty((*basis.shape[:-1], maps.shape[2]), np.float32)
        for row, (first, last) in enumerate(spans):
            np.matmul(basis[row, ..., first:last], maps[target[row], first:last], out=images[row])
        return images

    def _smooth(self, images: Array) -> Array:
        if self.lift is None:
            return images
        return library(images).sqrt((images + self.lift).clip(min=0.1 * self.lift))

    @cached_property
    def _shifters(self) -> list[Array]:
        device = None if library(self.maps) is np else self.device
        return [_shifters(side, device) for side in self.window]

    @cached_property
    def _moved_across(self) -> Array:
        """Of a single image: (phase, value or slope, row, column), moved along x."""
        return self._smooth(self.maps[0, 0]) @ self._shifters[1].mT

    def light(self, target: Array, theta: Array, phase: Array) -> Array:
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
        down = self._shifters[0][y]
        light = zeros(theta, count, parameters + 3, height, width, dtype="float32")
        if single:
            across = self._moved_across[x]
        else:
            images = images.reshape(count, -1, height, width)
            smooth, shifter = self._smooth(images[:, :1]), self._shifters[1][x].mT
            across = smooth @ shifter
            slopes = images[:, 1:] if self.lift is None else images[:, 1:] / (2 * smooth)
            light[:, 1:-2] = down[:, :1] @ (slopes @ shifter[:, :1])
        light[:, : parameters + 2 : parameters + 1] = down[:, :1] @ across
        light[:, -1] = down[:, 1] @ across[:, 0]
        light = light.reshape(count, parameters + 3, -1)
        if self.lift is not None:
            light[:, 1:] *= 2 * light[:, :1]
            light[:, 0] = light[:, 0] ** 2 - self.lift
        return light

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings and the arrays that `restore` takes."""
        splines = [{"knots": s.knots, "degree": s.degree} for s in self.surface.splines]
        settings = {"splines": splines, "moves": self.moves, "lift": self.lift, "law": self.law}
        settings |= {"level": self.level, "ceiling": self.ceiling}
        return settings, {k: v for k, v in vars(self).items() if k in _ARRAYS and v is not None}

    @classmethod
    def restore(cls, settings: dict[str, Any], arrays: dict[str, Any]) -> "Response":
        splines = (Spline(np.array(s["knots"]), s["degree"]) for s in settings["splines"])
        return cls(
            Surface(tuple(splines)),
            moves=settings["moves"],
            lift=settings["lift"],
            law=NoiseLaw(**settings["law"]),
            level=settings.get("level"),
            ceiling=settings.get("ceiling"),
            **{name: arrays[name] for name in _ARRAYS if name in arrays},
        )


_ARRAYS = ("maps", "corners", "centres", "live", "ground", "vignetting", "leverage")
_CONSTANTS = ("stiffness", "strides", "extent")
