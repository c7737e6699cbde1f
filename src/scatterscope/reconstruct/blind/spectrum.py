"""Laser light: the speckle's power spectrum is the object's autocorrelation.

    P(k) = gain · T(k) · [O ⋆ O](k) + floor(k)

O is the light on the diffuser and T the camera's transfer function, which all frames share. Many
random starts descend the misfit of log P, whose noise is the same at every k, plus a penalty on the
object's total variation.
"""

import math
from typing import NamedTuple

import torch

from scatterscope.reconstruct.blind.descent import Descent, blotches
from scatterscope.reconstruct.blind.speckle import (
    Speckle,
    fast_size,
    middle,
    nearby,
    offsets,
    smoothed_spectrum,
    taper,
)
from scatterscope.reconstruct.objects import Shape, power_of

#: log T = these times (2|k|)², (2k_y)² − (2k_x)² and (2|k|)⁴. The first value is a typical pixel's.
USUAL_TRANSFER = (-2.0, 0.0, 0.0)
#: The weight of a departure from the usual values: those three, then the floor's level and slope.
STIFFNESS = (0.1, 1.0, 0.3, 0.0, 0.1)
#: Limits on the cells along the object's longer side.
FEWEST_CELLS, MOST_CELLS = 18, 112
#: The band that an undersampled speckle is allowed, in cycles per pixel.
FOLDED = 0.57


class Starts(NamedTuple):
    """Candidate objects, each with its own transfer function and floor, and its cost."""

    objects: torch.Tensor
    camera: torch.Tensor
    cost: torch.Tensor

    def best(self, count: int) -> "Starts":
        order = self.cost.argsort()[:count]
        return Starts(*(part[order] for part in self))


def _first_reach(speckle: Speckle, band: float) -> int:
    """The longest lag to fit. Those beyond twice the speckle's own correlation are mostly noise."""
    cells = 2 * band * 1.8 * max(speckle.lag_extent(0.005))
    reach = min(MOST_CELLS, max(FEWEST_CELLS, cells)) / (2 * band)
    return fast_size(min(max(24, reach), min(speckle.shape) / 6))


class Spectrum:
    """One frame's spectrum, on the grid where a bin is a cell of the object."""

    def __init__(self, speckle: Speckle, reach: int | None = None) -> None:
        self.speckle, device = speckle, speckle.device
        band = speckle.band(4e-3)
        self.reach = reach = reach or _first_reach(speckle, max(band))
        # A spectrum that reaches half a cycle per pixel may go on beyond it, and fold back.
        rows, columns = (math.ceil(2.1 * reach * (b if b < 0.46 else FOLDED) + 1) for b in band)
        self.box: Shape = (rows, columns)
        rows, columns = (fast_size(2 * n) for n in self.box)
        self.grid: Shape = (rows, columns)
        self.unit = float(speckle.correlation[0, 0])
        self.power = self.binned(speckle.correlation)
        down, right = (taper(offsets(n, device) / (n / 2), 0) for n in self.grid)
        self.lag_window = torch.outer(down, right[: columns // 2 + 1])
        y, x = (offsets(n, device) / reach for n in self.grid)
        squared, difference = y[:, None] ** 2 + x**2, y[:, None] ** 2 - x**2
        self.transfer_terms = torch.stack([squared, difference, squared**2]).flatten(1)
        seen = (1 - (1 - y.abs()).abs())[:, None] ** 2 + (1 - (1 - x.abs()).abs()) ** 2
        self.floor_terms = torch.stack([torch.ones_like(seen), seen]).flatten(1)
        self.folds = [self._folding(n) for n in self.grid]
        self.once = 1 / self._fold(torch.ones_like(squared))
        self.weights = (squared > 0) * self.once
        # Power far under the typical one, or beside a far brighter bin, is not to be trusted.
        self.total = (self.power * self.once).sum()
        typical = (self.power.square() * self.once).sum() / self.total
        self.cushion = 0.02 * typical.clamp(1e-3) + 0.05 * nearby(self.power, 5).clamp(0)
        self.target = (self.power.clamp(0) + self.cushion).log()
        # The prior weighs more against noisier bins, and in proportion to the object's size.
        noise = (reach / 24) ** 2 * 512**2 / speckle.pixels
        self.smoothness = 3 * noise**0.75 * max(self.box) / 22
        self.usual, self.stiffness = self.power.new_tensor([[*USUAL_TRANSFER, 0, 0], STIFFNESS])

    def _folding(self, bins: int) -> torch.Tensor | None:
        """Which bins along an axis are one bin of the camera, if any are."""
        if bins <= 2 * self.reach:
            return None
        place = offsets(bins, self.speckle.device) % (2 * self.reach)
        return (place[:, None] == place).float()

    def _fold(self, power: torch.Tensor) -> torch.Tensor:
        rows, columns = self.folds
        power = power if rows is None else rows @ power
        return power if columns is None else power @ columns

    def binned(self, correlation: torch.Tensor) -> torch.Tensor:
        whole = smoothed_spectrum(correlation, (self.reach, self.reach))
        return middle(whole, *self.grid) / self.unit

    def unbinned(self, power: torch.Tensor) -> torch.Tensor:
        """A spectrum of this grid at each of the frame's own frequencies. See `binned`."""
        bins, shape, device = 2 * self.reach, self.speckle.shape, power.device
        whole = power.min().expand(bins, bins).clone()
        rows, columns = (offsets(min(n, bins), device) for n in self.grid)
        whole[rows[:, None], columns] = power[rows[:, None], columns]
        correlation, lags = power.new_zeros(shape), offsets(bins, device)
        correlation[lags[:, None], lags] = torch.fft.ifft2(whole).real
        return torch.fft.rfft2(correlation).real.clamp(0) * self.unit

    def finer(self) -> "Spectrum | None":
        """The same frame in cells of up to half the size, if the frame is large enough for any."""
        most = min(min(self.speckle.shape) / 3, MOST_CELLS / max(self.box) * self.reach)
        reach = fast_size(min(2 * self.reach, most))
        return Spectrum(self.speckle, reach) if reach > 1.15 * self.reach else None

    def starts(self, count: int, transfer: torch.Tensor, generator: torch.Generator) -> Starts:
        objects = blotches(count, self.box, generator)
        floor = self.power.flatten().quantile(0.05).clamp(1e-2).log()
        camera = torch.cat([transfer, floor[None], torch.zeros_like(floor)[None]])
        return Starts(objects, camera.repeat(count, 1), objects.new_zeros(count))

    def _camera(self, camera: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        transfer, floor = camera[:, :3] @ self.transfer_terms, camera[:, 3:] @ self.floor_terms
        return transfer.exp().view(-1, *self.grid), floor.exp().view(-1, *self.grid)

    def _signal(
        self, modes: torch.Tensor, transfer: torch.Tensor, floor: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """gain · T · O ⋆ O, with the gain that gives the frame's variance; and that gain."""
        correlation = torch.fft.irfft2(power_of(modes).mul_(self.lag_window), self.grid)
        signal = correlation.clamp_(0).mul_(transfer)
        wanted = (self.total - floor.flatten(1) @ self.once.flatten()).clamp(0.1 * self.total)
        gain = wanted[:, None, None] / signal.sum((1, 2), keepdim=True).clamp(1e-9)
        return signal.mul_(gain), gain

    def fitted(self, starts: Starts) -> torch.Tensor:
        """The spectrum of the first of `starts`."""
        transfer, floor = self._camera(starts.camera[:1])
        modes = torch.fft.rfft2(starts.objects[:1], self.grid)
        return (self._fold(self._signal(modes, transfer, floor)[0]) + floor)[0]

    def misfit(self, fitted: torch.Tensor) -> float:
        """The rms residual of log P where the power is, over what noise alone would leave."""
        squared = ((fitted + self.cushion).log() - self.target).square()
        share = self.weights * self.power.clamp(0)
        noise = self.reach / math.sqrt(min(self.speckle.pixels, 512**2))
        return float(((squared * share).sum() / share.sum()).sqrt() / noise)

    def descend(
        self,
        starts: Starts,
        steps: int,
        heat: float,
        free: bool,
        generator: torch.Generator,
        prior: float = 1.0,
    ) -> Starts:
        """Descend, cooling from `heat` to rest. T moves only if it is `free`.

        `prior` scales the penalty on total variation.
        """
        objects, camera = starts.objects.clone(), starts.camera.clone()
        descent = Descent(objects, prior * self.smoothness, steps, heat, generator)
        moves = torch.arange(camera.shape[1], device=camera.device) >= (0 if free else 3)
        drift, spread = torch.zeros_like(camera), torch.zeros_like(camera)
        for step in range(steps):
            if step % 4 == 0:
                transfer, floor = self._camera(camera)
                base = floor + self.cushion
            modes = torch.fft.rfft2(objects, self.grid)
            signal, gain = self._signal(modes, transfer, floor)
            modelled = self._fold(signal) + base
            residual = modelled.log().sub_(self.target)
            # A bin that the grid holds twice has half the weight, and each copy moves both.
            pull = residual / modelled
            pull[:, 0, 0].zero_()
            # The gain undoes any change of the total.
            pull -= (pull * signal).sum((1, 2), keepdim=True) / signal.sum((1, 2), keepdim=True)
            if step % 4 == 0:
                parts = ((signal, self.transfer_terms), (floor * self.once, self.floor_terms))
                slope = torch.cat([(pull * part).flatten(1) @ terms.T for part, terms in parts], 1)
                slope += self.stiffness * (camera - self.usual)
                drift.lerp_(slope, 0.3)
                spread.lerp_(slope.square(), max(0.05, 4 / (step + 4)))
                camera -= 0.12 * descent.pace(step) * moves * drift / (spread.sqrt() + 1e-6)
            back = torch.fft.rfft2(pull.mul_(transfer)).real * self.lag_window
            back = torch.fft.irfft2(modes.mul_(back), self.grid)[:, : self.box[0], : self.box[1]]
            penalty = descent.advance(step, back, gain)
        cost = (residual.square() * self.weights).sum((1, 2)) / 2 + penalty
        return Starts(objects, camera, cost.nan_to_num(math.inf))

    def lead(self, image: torch.Tensor, camera: torch.Tensor) -> float:
        """Standard deviations by which the spectrum's change across the frame favours this way up.

        A diffuser sends more light straight on than aside, so each side of the camera sees the
        nearer side of the object brighter. That tilt changes O ⋆ O, and a half turn negates it.
        """
        speckle, (transfer, floor) = self.speckle, self._camera(camera[None])
        modes = torch.fft.rfft2(image, self.grid)
        signal, gain = self._signal(modes[None], transfer, floor)
        level = (self._fold(signal) + floor + self.cushion)[0]
        measured, expected = [], []
        for axis, view in enumerate(((-1, 1), (1, -1))):
            ramp = torch.linspace(-1, 1, speckle.image.shape[axis], device=image.device)
            tilted = torch.fft.rfft2(speckle.image * ramp.view(view), speckle.shape, norm="ortho")
            change = torch.fft.irfft2((tilted * speckle.modes.conj()).real, speckle.shape)
            measured.append(self.binned(change) / level)
            place = torch.arange(self.box[axis], device=image.device).view(view)
            tilted = torch.fft.rfft2(image * place, self.grid)
            change = torch.fft.irfft2((tilted * modes.conj()).real * self.lag_window, self.grid)
            expected.append(self._fold(change * (gain * transfer)[0]) / level)
        # Neither a change of the whole spectrum's level nor one of T counts.
        shapes = self.transfer_terms[:2].view(2, *self.grid)
        other = (
            torch.cat([self._fold(torch.cat([signal, signal * shapes])), floor])
            .div(level)
            .flatten(1)
        )
        basis = torch.linalg.qr(other.T).Q
        ours, theirs = (
            (flat := torch.stack(part).flatten(1)) - flat @ basis @ basis.T
            for part in (measured, expected)
        )
        # The lag window and the spectrum's symmetry leave about one bin in sixteen independent.
        error = (16 * (ours * theirs).square().sum()).sqrt()
        return float((ours * theirs).sum() / error.clamp(1e-30))
