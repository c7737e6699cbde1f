"""Weighted Gauss–Newton fits of the response, to many windows at once.

The weights are those of the fitted mean, so for photon counts this maximises the likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scatterscope.locate.fit.arrays import Array, cast, inverse, library, marked, numbered, zeros
from scatterscope.locate.fit.response import FURTHEST, HELD, PHASES, Response, Windows

MOST_STEPS = 14
#: A step that lowers χ² by less than this is the last. What it leaves is of second order.
SETTLED = 1.5
#: A rival that trails by this much has no chance worth a mention.
_HOPELESS = 40
#: A window follows its target once that is this far from its place in it.
_SLACK = 0.8
#: Sorting out the finished fits waits for a device, so there it is done after so many steps.
_STEPS_AT_ONCE = 4


@dataclass(eq=False)
class Fits:
    """One row for each window: its `frame`, its `target`, and the `values` of the unknowns.

    `offset` is the window's shift in whole pixels. `misfit` is χ² over so many `pixels`, and `cost`
    is −2 ln of the likelihood. `blur` is the evidence that a window holds two targets.
    """

    frame: Array
    target: Array
    offset: Array
    values: Array
    covariance: Array
    misfit: Array
    cost: Array
    pixels: Array
    blur: Array
    settled: Array

    @classmethod
    def starting(cls, frame: Array, target: Array, offset: Array, values: Array) -> "Fits":
        count, unknowns = values.shape
        covariance = zeros(values, count, unknowns, unknowns)
        settled = zeros(values, count, dtype="bool")
        misfit, cost, pixels, blur = zeros(values, 4, count)
        return cls(frame, target, offset, values, covariance, misfit, cost, pixels, blur, settled)

    @classmethod
    def joined(cls, parts: list["Fits"]) -> "Fits":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def each(self, change: Callable[[Array], Array]) -> "Fits":
        """With that `change` of every column."""
        return Fits(*map(change, vars(self).values()))

    def copy(self) -> "Fits":
        return self[numbered(self.frame)]

    def unless(self, mask: Array, other: "Fits") -> "Fits":
        """These fits, but the `other`'s where `mask` is set."""
        where, pairs = (
            library(mask).where,
            zip(vars(other).values(), vars(self).values(), strict=True),
        )
        return Fits(*(where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: Array) -> "Fits":
        return Fits(*(column[rows] for column in vars(self).values()))

    def __setitem__(self, rows: Array, other: "Fits") -> None:
        for column, values in zip(vars(self).values(), vars(other).values(), strict=True):
            column[rows] = values

    @property
    def noise(self) -> Array:
        """χ² per pixel, or 1. Where it is large, changes of χ² mean that much less."""
        return (self.misfit / self.pixels.clip(min=1)).clip(min=1)

    @property
    def variances(self) -> Array:
        return self.covariance.diagonal(0, 1, 2).clip(min=1e-30)


def linearised(response: Response, fits: Fits) -> tuple[Array, Array, Array]:
    """The target's light in each window, the slopes of the mean, and the values they are taken at.

    The slopes are (fit, unknown + 1, pixel), with a last row left for the residuals.
    """
    at, parameters, bright = cast(fits.values, "float64"), response.parameters, response.brightness
    if parameters:
        at[:, :parameters] = at[:, :parameters].clip(*response.surface.limits.T)
    phase = fits.offset
    if response.moves:
        within = (at[:, response.shift] - fits.offset).clip(-FURTHEST, FURTHEST)
        phase = (within * PHASES).round()
        at[:, response.shift], phase = fits.offset + phase / PHASES, cast(phase, "int64")
    light = response.light(fits.target, at[:, :parameters], phase)
    _, ground, vignetting = response.statics
    if vignetting is not None:
        light *= vignetting(0, corners(response, fits))[:, None]
    brightness, xp = cast(at[:, bright, None], "float32"), library(at)
    slopes = xp.empty(
        (len(at), response.unknowns + 1, response.pixels), dtype=xp.float32, device=at.device
    )
    slopes[:, :bright] = light[:, 1:] * brightness[:, None]
    slopes[:, bright], slopes[:, bright + 1] = light[:, 0], 1
    if ground is not None:
        slopes[:, bright + 2] = ground(0, corners(response, fits))
    return brightness * light[:, 0], slopes, at


def corners(response: Response, fits: Fits) -> Array:
    return response.corners[fits.target] + fits.offset


def backdrop(response: Response, slopes: Array, values: Array) -> Array:
    """The floor and the ground in each window."""
    floor = cast(values[:, response.brightness + 1, None], "float32")
    if response.ground is None:
        return floor
    return floor + cast(values[:, -1:], "float32") * slopes[:, -2]


class Weighted(NamedTuple):
    """(fit, pixel) `residuals` and their `weights`. `variance` is with the response's own error,
    and `pixels` is the χ² that the frame's noise alone would give."""

    residuals: Array
    weights: Array
    variance: Array
    pixels: Array


def weighted(
    response: Response, frames: Windows, fits: Fits, at: Array, mean: Array, usual: Array
) -> Weighted:
    """The windows against their `mean`. `usual` is the targets' light at a brightness of 1."""
    corner, (live, ground, _) = corners(response, fits), response.statics
    residuals, counts = frames(fits.frame, corner) - mean, live(0, corner)
    variance = noise = response.variance(mean)
    if frames.clipped is not None:
        counts *= 1 - frames.clipped(fits.frame, corner) * (residuals < 0)
    if response.flawed:
        usual = usual if ground is None else usual + ground(0, corner)
        variance, known = response.trust(noise, usual, at)
        counts *= known
    weights = counts / variance
    pixels = library(at).einsum("ni,ni->n", weights, noise)
    return Weighted(residuals, weights, variance, cast(pixels, "float64"))


def normal_equations(gram: Array, stiffness: Array, damping: float) -> tuple[Array, Array]:
    """The information and the pull, from the Gram matrix of the slopes and the residuals."""
    information, index = gram[:, :-1, :-1], numbered(stiffness)
    information[:, index, index] += damping * information.diagonal(0, 1, 2) + stiffness
    return information, gram[:, :-1, -1]


def advance(response: Response, fits: Fits, at: Array, step: Array, turn: int) -> None:
    """Take the `step` from `at`, no further than the response is straight. Late steps halve."""
    xp, bright = library(at), response.brightness
    step = step / xp.amax(abs(step[:, :bright] / response.strides), 1).clip(min=1)[:, None]
    if turn >= 5:
        step = xp.where(fits.settled[:, None], step, step / 2)
    fits.values = at + step
    fits.values[:, bright] = xp.maximum(fits.values[:, bright], 0.2 * at[:, bright])


def follow(response: Response, fits: Fits) -> None:
    """Move the windows with their targets, whose centres stay within the frame."""
    if response.moves:
        centres = response.centres[fits.target]
        shift = fits.values[:, response.shift].clip(-1.5 - centres, response.extent + 0.5 - centres)
        fits.values[:, response.shift] = shift
        stays = abs(shift - fits.offset) <= _SLACK
        fits.offset = library(shift).where(stays, fits.offset, cast(shift.round(), "int64"))


def decrement(information: Array, change: Array) -> Array:
    """The fall in χ² that a `change` of the unknowns stands for."""
    return library(change).einsum("ni,nij,nj->n", change, information, change)


def _step(
    response: Response, frames: Windows, fits: Fits, stiffness: Array, turn: int, costed: bool
) -> Array:
    """Take one step of `fits`, and give the fall in χ² that it stands for."""
    light, slopes, at = linearised(response, fits)
    xp, mean = library(at), light + backdrop(response, slopes, at)
    seen = weighted(response, frames, fits, at, mean, slopes[:, response.brightness])
    slopes[:, -1], fits.pixels = seen.residuals, seen.pixels
    gram = cast((slopes * seen.weights[:, None]) @ slopes.mT, "float64")
    information, pull = normal_equations(gram, stiffness, 1e-6)
    fits.covariance = inverse(information)
    step = xp.einsum("nij,nj->ni", fits.covariance, pull)
    fits.misfit = (gram[:, -1, -1] - xp.einsum("ni,ni->n", step, pull)).clip(min=0)
    fall = decrement(information, at + step - fits.values)
    fits.settled = fall < SETTLED * fits.noise
    if costed:
        live = response.statics[0](0, corners(response, fits))
        fits.cost = fits.misfit + xp.einsum("ni,ni->n", live, xp.log(seen.variance))
    advance(response, fits, at, step, turn)
    return fall


def refine(
    response: Response, frames: Windows, fits: Fits, held: slice = slice(0), to_beat: Array = None
) -> Fits:
    """Fit from the given start. The `held` unknowns keep their values.

    Rivals have a cost `to_beat`. Their windows stay, since costs compare only on the same pixels,
    and they are given up once they cannot catch up.
    """
    stiffness, rows = cast(response.stiffness, "float64"), numbered(fits.frame)
    stiffness[held] = HELD
    done, fits, finished = fits[rows], fits[rows], None
    at_once = 1 if library(rows) is np else _STEPS_AT_ONCE
    for turn in range(MOST_STEPS):
        before = fits if finished is None else fits.copy()
        if turn and to_beat is None:
            follow(response, fits)
        costed = bool(response.parameters) or to_beat is not None
        fall = _step(response, frames, fits, stiffness, turn, costed)
        last = fits.settled | (turn == MOST_STEPS - 1)
        if to_beat is not None and turn:
            last |= fits.cost - to_beat[rows] > _HOPELESS * fits.noise + 3 * fall
        if finished is not None:
            fits, last = fits.unless(finished, before), last | finished
        if (turn + 1) % at_once and turn < MOST_STEPS - 1:
            finished = last
            continue
        ended, left, finished = marked(last), marked(~last), None
        if len(ended):
            done[rows[ended]] = fits[ended]
            if not len(left):
                break
            rows, fits = rows[left], fits[left]
    return done


def fitted_mean(response: Response, fits: Fits) -> tuple[Array, Array]:
    """The mean of each window, and its (fit, unknown, pixel) slopes."""
    light, slopes, at = linearised(response, fits)
    rest = cast(fits.values - at, "float32")[:, None] @ slopes[:, :-1]
    return light + backdrop(response, slopes, at) + rest[:, 0], slopes[:, :-1]


def blur_evidence(response: Response, slopes: Array, seen: Weighted) -> Array:
    """The χ² that each fit would gain if its target could be smeared in any direction.

    Two targets a distance d apart look like one, plus d²/8 of its second derivative along their
    line. This tests for just that, and so sees what is lost in the χ² of a whole window. Without
    parameters, an even blur is left out: defocus gives one, and moves nothing.
    """
    xp, count = library(slopes), len(slopes)
    light = slopes[:, response.brightness].reshape(count, *response.window)
    middle, turned = light[:, 1:-1, 1:-1], light[:, 2:] - light[:, :-2]
    across = light[:, 1:-1, 2:] + light[:, 1:-1, :-2] - 2 * middle
    down = light[:, 2:, 1:-1] + light[:, :-2, 1:-1] - 2 * middle
    rows = zeros(slopes, count, response.unknowns + 4, *response.window, dtype="float32")
    for row, bend in enumerate((across + down, across - down, turned[..., 2:] - turned[..., :-2])):
        rows[:, row - 4, 1:-1, 1:-1] = bend
    rows = rows.reshape(count, -1, response.pixels)
    rows[:, :-4], rows[:, -1] = slopes, seen.residuals
    gram = cast((rows * seen.weights[:, None]) @ rows.mT, "float64")
    stiffness = xp.concatenate([response.stiffness, zeros(gram, 3) + 1e-12])
    information, pull = normal_equations(gram, stiffness, 1e-6)
    covariance, tested = inverse(information), slice(-3 if response.parameters else -2, None)
    smear = xp.einsum("nij,nj->ni", covariance[:, tested], pull)
    return decrement(inverse(covariance[:, tested, tested]), smear)
