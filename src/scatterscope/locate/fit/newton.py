"""Weighted Gauss–Newton fits of the response, to many windows at once.

The weights are those of the fitted mean, so for photon counts this maximises the likelihood.
"""

from dataclasses import dataclass

import numpy as np

from scatterscope.locate.fit.response import FURTHEST, PHASES, Response, Windows

MOST_STEPS = 14
#: A step that lowers χ² by less than this is the last. What it leaves is of second order.
SETTLED = 1.5
#: A rival that trails by this much has no chance worth a mention.
_HOPELESS = 40
#: A window follows its target once that is this far from its place in it.
_SLACK = 0.8


@dataclass(eq=False)
class Fits:
    """One row for each window: its `frame`, its `target`, and the `values` of the unknowns.

    `offset` is the window's shift in whole pixels. `misfit` is χ² over so many `pixels`, and `cost`
    is −2 ln of the likelihood.
    """

    frame: np.ndarray
    target: np.ndarray
    offset: np.ndarray
    values: np.ndarray
    covariance: np.ndarray
    misfit: np.ndarray
    cost: np.ndarray
    pixels: np.ndarray
    settled: np.ndarray

    @classmethod
    def starting(
        cls, frame: np.ndarray, target: np.ndarray, offset: np.ndarray, values: np.ndarray
    ) -> "Fits":
        count, unknowns = values.shape
        misfit, cost, pixels = np.zeros((3, count))
        covariance, settled = np.zeros((count, unknowns, unknowns)), np.zeros(count, bool)
        return cls(frame, target, offset, values, covariance, misfit, cost, pixels, settled)

    @classmethod
    def joined(cls, parts: list["Fits"]) -> "Fits":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, rows: np.ndarray) -> "Fits":
        return Fits(*(column[rows] for column in vars(self).values()))

    def __setitem__(self, rows: np.ndarray, other: "Fits") -> None:
        for column, values in zip(vars(self).values(), vars(other).values(), strict=True):
            column[rows] = values

    @property
    def noise(self) -> np.ndarray:
        """χ² per pixel, or 1. Where it is large, changes of χ² mean that much less."""
        return (self.misfit / self.pixels.clip(min=1)).clip(min=1)

    @property
    def variances(self) -> np.ndarray:
        return np.einsum("nii->ni", self.covariance).clip(min=1e-30)


def linearised(response: Response, fits: Fits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The target's light in each window, the slopes of the mean, and the values they are taken at.

    The slopes are (fit, unknown + 1, pixel), with a last row left for the residuals.
    """
    at, parameters, bright = fits.values.copy(), response.parameters, response.brightness
    at[:, :parameters] = at[:, :parameters].clip(*response.surface.limits.T)
    phase = fits.offset
    if response.moves:
        within = (at[:, response.shift] - fits.offset).clip(-FURTHEST, FURTHEST)
        phase = np.rint(within * PHASES).astype(int)
        at[:, response.shift] = fits.offset + phase / PHASES
    light = response.light(fits.target, at[:, :parameters], phase)
    _, ground, vignetting = response.statics
    if vignetting is not None:
        light *= vignetting(0, corners(response, fits))[:, None]
    brightness = at[:, bright, None].astype(np.float32)
    slopes = np.empty((len(fits), response.unknowns + 1, light.shape[2]), np.float32)
    np.multiply(light[:, 1:], brightness[:, None], out=slopes[:, :bright])
    slopes[:, bright], slopes[:, bright + 1] = light[:, 0], 1
    if ground is not None:
        slopes[:, bright + 2] = ground(0, corners(response, fits))
    return brightness * light[:, 0], slopes, at


def corners(response: Response, fits: Fits) -> np.ndarray:
    return response.corners[fits.target] + fits.offset


def backdrop(response: Response, slopes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The floor and the ground in each window."""
    floor = values[:, response.brightness + 1, None].astype(np.float32)
    if response.ground is None:
        return floor
    return floor + values[:, -1:].astype(np.float32) * slopes[:, -2]


def stiffness(response: Response, held: slice = slice(0)) -> np.ndarray:
    """What is added to the diagonal of the information, to hold unknowns or keep them finite."""
    prior = np.full(response.unknowns, 1e-12)
    prior[: response.parameters] = (10 * np.ptp(response.surface.limits, axis=1)) ** -2.0
    prior[response.shift] = 1e-4
    if response.ground is not None:
        prior[-1] = 1
    if not response.has_floor:
        prior[response.brightness + 1] = 1e20
    prior[held] = 1e20
    return prior


def advance(response: Response, fits: Fits, at: np.ndarray, step: np.ndarray, turn: int) -> None:
    """Take the `step` from `at`, no further than the response is straight. Late steps halve."""
    reach = np.concatenate([response.surface.steps, np.ones(2 * response.moves)])
    shape = slice(0, response.brightness)
    ratio = np.abs(step[:, shape] / reach).max(axis=1, initial=1.0)
    step = step / ratio[:, None] * np.where(fits.settled, 1, 1 if turn < 5 else 0.5)[:, None]
    fits.values = at + step
    bright = response.brightness
    fits.values[:, bright] = np.maximum(fits.values[:, bright], 0.2 * at[:, bright])


def follow(response: Response, fits: Fits) -> None:
    """Move the windows with their targets, whose centres stay within the frame."""
    if response.moves:
        centres = response.centres[fits.target]
        size = np.array(response.live.shape[::-1])
        shift = fits.values[:, response.shift].clip(-1.5 - centres, size + 0.5 - centres)
        fits.values[:, response.shift] = shift
        offset = np.where(np.abs(shift - fits.offset) > _SLACK, np.rint(shift), fits.offset)
        fits.offset = offset.astype(int)


def decrement(information: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The fall in χ² that a `change` of the unknowns stands for."""
    return np.einsum("ni,nij,nj->n", change, information, change)


def refine(
    response: Response,
    frames: Windows,
    fits: Fits,
    held: slice = slice(0),
    to_beat: np.ndarray | None = None,
) -> Fits:
    """Fit from the given start. The `held` unknowns keep their values.

    Rivals have a cost `to_beat`. Their windows stay, since costs compare only on the same pixels,
    and they are given up once they cannot catch up.
    """
    prior, rows = stiffness(response, held), np.arange(len(fits))
    done = fits[rows]
    fits = fits[rows]
    for turn in range(MOST_STEPS):
        light, slopes, at = linearised(response, fits)
        corner = corners(response, fits)
        mean = light + backdrop(response, slopes, at)
        np.subtract(frames(fits.frame, corner), mean, out=slopes[:, -1])
        live, variance = response.statics[0](0, corner), response.variance(mean)
        weighted = slopes * (live / variance)[:, None]
        gram = (weighted @ slopes.mT).astype(float)
        information, pull = gram[:, :-1, :-1], gram[:, :-1, -1]
        diagonal = np.einsum("nii->ni", information)
        diagonal += 1e-6 * diagonal + prior
        fits.covariance = np.linalg.inv(information)
        step = np.einsum("nij,nj->ni", fits.covariance, pull)
        fits.misfit = (gram[:, -1, -1] - np.einsum("ni,ni->n", step, pull)).clip(min=0)
        fits.pixels = np.einsum("ni->n", live).astype(float)
        fall = decrement(information, at + step - fits.values)
        fits.settled = fall < SETTLED * fits.noise
        if response.parameters or to_beat is not None:
            fits.cost = fits.misfit + np.einsum("ni,ni->n", live, np.log(variance))
        advance(response, fits, at, step, turn)
        last = fits.settled | (turn == MOST_STEPS - 1)
        if to_beat is not None and turn:
            last |= fits.cost - to_beat[rows] > _HOPELESS * fits.noise + 3 * fall
        if last.any():
            done[rows[last]] = fits[last]
            if last.all():
                break
            rows, fits = rows[~last], fits[~last]
        if to_beat is None:
            follow(response, fits)
    return done


def fitted_mean(response: Response, fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each window, and its (fit, unknown, pixel) slopes."""
    light, slopes, at = linearised(response, fits)
    rest = (fits.values - at).astype(np.float32)[:, None] @ slopes[:, :-1]
    return light + backdrop(response, slopes, at) + rest[:, 0], slopes[:, :-1]
