"""The forward model: from an object to the spectra and the envelope of its speckle.

By the van Cittert–Zernike theorem, the speckle in a tile t of the camera has the power spectrum

    P_t(k) = Σ_n T(k + n) · [L_t ⋆ L_t](zoom · A (k + n)) + floor(k),    L_t = W_t · L,

whichever diffuser made it. L is the object's light on the diffuser, W_t the share of it that
reaches the tile, ⋆ correlation, A an affine map and T the camera's transfer function. The sum over
whole cycles per pixel n folds undersampled speckle. The zoom follows the diffuser's distance.

One autocorrelation tells neither where an object is nor which way up. The W_t differ from tile to
tile, and so the tiles together tell both.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from scatterscope.learn.schedule import Step
from scatterscope.reconstruct.features import ENVELOPE, Features, Sensor, log_shape, take
from scatterscope.reconstruct.objects import Shape, power_of, standardised

#: The side of the coarse grid on which maps over the object are fitted.
COARSE = 7
#: Objects in one pass. The tiles of more would not stay in a CPU's cache. A GPU takes many more.
CHUNK, GPU_CHUNK = 8, 128


def chunks(*parts: torch.Tensor, times: int = 1) -> Iterator[tuple[torch.Tensor, ...]]:
    """The same rows of each of `parts`, `times` as many at once as one pass of all tiles takes."""
    size = times * (CHUNK if parts[0].device.type == "cpu" else GPU_CHUNK)
    return zip(*(part.split(size) for part in parts), strict=True)


def _frequencies(rows: int, columns: int, half: bool = True) -> torch.Tensor:
    """(row, column, 2) frequencies (x, y) of an FFT, in cycles per sample."""
    along = torch.fft.rfftfreq(columns) if half else torch.fft.fftfreq(columns)
    return torch.stack(torch.meshgrid(along, torch.fft.fftfreq(rows), indexing="xy"), -1)


def _folds(sensor: Sensor) -> tuple[torch.Tensor, torch.Tensor]:
    """(fold, ky, kx, 2) frequencies k + n that land in each bin, and a square pixel's T there."""
    period = sensor.window / sensor.bins
    cycles = torch.tensor(list(itertools.product((0.0, -period, period), repeat=2)))
    folds = _frequencies(sensor.bins, sensor.bins) + cycles[:, None, None]
    return folds, torch.sinc(folds / period).prod(-1).square()


def _smooth(maps: torch.Tensor, shape: Shape) -> torch.Tensor:
    return F.interpolate(maps[None], shape, mode="bicubic", align_corners=True)[0]


class _Autocorrelation(torch.autograd.Function):
    """The inverse transform of |modes|² · `scale`, of images padded to `shape`.

    The gradient is written out: autograd's would take full complex transforms, at twice the cost.
    """

    @staticmethod
    def forward(ctx: Any, images: torch.Tensor, scale: torch.Tensor, shape: Shape) -> torch.Tensor:
        modes = torch.fft.rfft2(images, shape)
        power = power_of(modes)
        ctx.save_for_backward(modes, power, scale)
        ctx.size = images.shape[-2:]
        return torch.fft.irfft2(power * scale, shape)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (modes, power, scale), (rows, columns) = ctx.saved_tensors, gradients[0].shape[-2:]
        pull, by_scale = torch.fft.rfft2(gradients[0]).real, None
        if ctx.needs_input_grad[1]:
            by_scale = (pull * power).flatten(0, -3).sum(0) / (rows * columns)
            # The half spectrum's inner columns stand for their mirror images too.
            by_scale[:, 1:-1] *= 2
        by_images = torch.fft.irfft2(modes * (pull * (2 * scale)), (rows, columns))
        return by_images[..., : ctx.size[0], : ctx.size[1]], by_scale, None


class Optics(nn.Module):
    """The fitted bench. `affine` is in units of the object's longer side per width of the band."""

    rate_factors = {"affine": 0.2}  # noqa: RUF012

    def __init__(self, sensor: Sensor, shape: Shape, start: list[list[float]]) -> None:
        super().__init__()
        self.shape, self.padded = shape, (2 * shape[0], 2 * shape[1])
        tiles = math.prod(sensor.tiles)
        folds, pixel = _folds(sensor)
        points, bins = folds.flatten(0, 2), pixel[0].numel()
        # Frequencies that fold back matter only as far as the autocorrelation reaches.
        kept = (points @ torch.tensor(start).T).abs().amax(1) < 0.9
        kept[:bins] = True
        lattice = _frequencies(*self.padded)
        constants = {
            "points": points[kept],
            "sides": torch.tensor(self.padded[::-1]).float(),
            "bin_of_point": torch.arange(len(points))[kept] % bins,
            "radii": 2 * math.pi**2 * lattice.square().sum(-1),
            "full_radii": _frequencies(*self.padded, half=False).square().sum(-1),
            # This phase puts zero lag at the centre of the autocorrelation.
            "centring": torch.cos(math.pi * lattice @ torch.tensor(self.padded[::-1]).float()),
        }
        for name, value in constants.items():
            self.register_buffer(name, value, persistent=False)
        self.affine = nn.Parameter(torch.tensor(start))
        self.transfer = nn.Parameter(pixel.flatten()[kept].clamp(1e-3).log())
        self.floor = nn.Parameter(torch.zeros(pixel.shape[1:]))
        self.tile_floor = nn.Parameter(torch.zeros(tiles, 1, 1))
        self.reach = nn.Parameter(torch.zeros(tiles, COARSE, COARSE))
        self.envelope = nn.Parameter(torch.zeros(ENVELOPE**2, COARSE**2))
        self.mean_envelope = nn.Parameter(torch.zeros(ENVELOPE**2))
        self.response = nn.Parameter(torch.zeros(4))
        self.diffraction = nn.Parameter(torch.tensor(-1.0))
        self.blur = nn.Parameter(torch.tensor([-0.4, 1.0, -3.0]))
        self.dimming = nn.Parameter(torch.tensor(0.0))

    points: torch.Tensor
    sides: torch.Tensor
    bin_of_point: torch.Tensor
    radii: torch.Tensor
    full_radii: torch.Tensor
    centring: torch.Tensor

    def light(self, objects: torch.Tensor) -> torch.Tensor:
        """L: the modulator's response, a little leakage, and Fresnel diffraction."""
        bend, skew, phase, leak = self.response
        amplitude = objects + 3 * objects * (1 - objects) * (bend + skew * (2 * objects - 1))
        field = amplitude * torch.exp(3j * phase * objects)
        kernel = torch.exp(10j * self.diffraction.exp() * self.full_radii)
        field = torch.fft.ifft2(torch.fft.fft2(field, self.padded) * kernel)
        field = field[:, : self.shape[0], : self.shape[1]]
        return field.real.square() + field.imag.square() + (leak - 6).exp()

    def weights(self, generator: torch.Generator | None = None) -> torch.Tensor:
        """W_t. With a `generator`, those of another diffuser: shifted by about 0.3 object
        pixels, and uneven by 10% for all tiles and 10% for each."""
        logarithm = _smooth(3 * self.reach, self.shape)
        if generator is not None:
            shape = (len(self.reach) + 2, COARSE, COARSE)
            noise = torch.randn(shape, generator=generator, device=self.reach.device)
            down, right = torch.gradient(logarithm, dim=(1, 2))
            logarithm = logarithm + 0.3 * (noise[0, 0, 0] * down + noise[0, 0, 1] * right)
            logarithm = logarithm + _smooth(0.1 * (noise[1] + noise[2:]), self.shape)
        return (logarithm - logarithm.amax((1, 2), keepdim=True)).exp()

    def correlate(
        self, light: torch.Tensor, weights: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """(object, tile, lag, lag) L_t ⋆ L_t, and each tile's log floor, higher where it is dim."""
        seen = light[:, None] * weights
        total = seen.sum((2, 3), keepdim=True)
        core, halo, share = self.blur.exp()
        blur = (-self.radii * core**2).exp() + share * (-self.radii * halo**2).exp()
        scale = math.prod(self.padded) * self.centring * blur
        correlation = _Autocorrelation.apply(seen / total, scale, self.padded)
        brightness = total / weights.mean((-2, -1), keepdim=True)
        brightness = brightness / brightness.mean(1, keepdim=True)
        return correlation, self.tile_floor - 5 - 3 * self.dimming * brightness.log()

    def spectra(
        self, correlation: torch.Tensor, log_floor: torch.Tensor, log_zoom: torch.Tensor
    ) -> torch.Tensor:
        """P_t, as `Sensor` gives it."""
        lags = max(self.shape) * log_zoom.exp()[:, None, None] * (self.points @ self.affine.T)
        grid = (2 * lags + 1) / self.sides
        sampled = F.grid_sample(correlation, grid[:, None], align_corners=False)[:, :, 0]
        sampled = sampled.relu() * self.transfer.exp()
        bins = self.floor.numel()
        power = sampled[..., :bins].index_add(2, self.bin_of_point[bins:], sampled[..., bins:])
        power = power.unflatten(2, self.floor.shape)
        return log_shape(power.addcmul(self.floor.exp(), log_floor.exp()))

    def forward(
        self, objects: torch.Tensor, log_zoom: torch.Tensor, weights: torch.Tensor | None = None
    ) -> Features:
        light = self.light(objects)
        tiles = self.correlate(light, self.weights() if weights is None else weights)
        coarse = F.adaptive_avg_pool2d(light, COARSE).flatten(1)
        envelope = self.mean_envelope + (coarse / coarse.sum(1, keepdim=True)) @ self.envelope.T
        return {"spectra": self.spectra(*tiles, log_zoom), "envelope": envelope}

    @torch.no_grad()
    def best_zoom(self, objects: torch.Tensor, spectra: torch.Tensor) -> torch.Tensor:
        """The log zoom of each frame: the best of a few for the mean tile, then a Newton step."""
        candidates, weights = torch.linspace(-0.48, 0.48, 17, device=objects.device), self.weights()
        found = []
        for shown, measured in chunks(objects, spectra):
            tiles = self.correlate(self.light(shown), weights)
            correlation, floor = (part.mean(1, keepdim=True) for part in tiles)
            target = log_shape(measured.exp().mean(1, keepdim=True))
            trials = (self.spectra(correlation, floor, z.expand(len(shown))) for z in candidates)
            misfit = torch.stack([(trial - target).var((1, 2, 3)) for trial in trials])
            coarse = candidates[misfit.argmin(0)]
            low, high = (self.spectra(*tiles, coarse + step) for step in (-0.02, 0.02))
            slope = (high - low) / 0.04
            slope = slope - slope.mean((2, 3), keepdim=True)
            pull = (slope * (measured - (low + high) / 2)).sum((1, 2, 3))
            found.append(coarse + (pull / (slope.square().sum((1, 2, 3)) + 1)).clamp(-0.1, 0.1))
        return torch.cat(found)


@torch.no_grad()
def find_affine(sensor: Sensor, objects: torch.Tensor, spectra: torch.Tensor) -> list[list[float]]:
    """The rotation, mirror and scale under which spectra vary most like the autocorrelations."""
    _, height, width = objects.shape
    modes = torch.fft.rfft2(objects, (2 * height, 2 * width))
    correlation = torch.fft.fftshift(torch.fft.irfft2(modes * modes.conj()), (1, 2)).relu()
    measured = log_shape(spectra.float().exp().mean(1))
    measured = standardised((measured - measured.mean(0))[None])
    k, pixel = (part.to(objects) for part in _folds(sensor))

    def agreement(affine: list[list[float]]) -> float:
        lags = max(height, width) * k @ k.new_tensor(affine).T
        grid = (2 * lags + 1) / k.new_tensor([2 * width, 2 * height])
        near = grid.abs().amax(-1).amin((1, 2)) < 0.8
        images = correlation.expand(int(near.sum()), -1, -1, -1)
        sampled = F.grid_sample(images, grid[near], align_corners=False)
        model = log_shape((sampled * pixel[near, None]).sum(0))
        return float((standardised((model - model.mean(0))[None]) * measured).sum())

    candidates = [
        [[mirror * s * math.cos(a), -s * math.sin(a)], [mirror * s * math.sin(a), s * math.cos(a)]]
        for s in (0.6 * 1.15**n for n in range(15))
        for a in (math.pi * n / 12 for n in range(12))
        for mirror in (1, -1)
    ]
    return max(candidates, key=agreement)


class OpticsTask:
    """Fit `Optics` to measured pairs, each at its own zoom."""

    def __init__(self, features: Features, objects: torch.Tensor, log_zoom: torch.Tensor) -> None:
        self.features = {name: features[name] for name in ("spectra", "envelope")}
        self.objects, self.log_zoom = objects, log_zoom

    def _misfit(self, model: Optics, rows: torch.Tensor, device: torch.device) -> torch.Tensor:
        measured = take(self.features, rows, device)
        predicted = model(self.objects[rows].to(device), self.log_zoom[rows].to(device))
        return sum(  # type: ignore[return-value]
            F.smooth_l1_loss(predicted[name], measured[name], beta=0.4) for name in measured
        )

    def loss(self, model: Optics, step: Step) -> torch.Tensor:
        rows = step.indices(len(self.objects), 12)
        roughness = sum(model.reach.diff(n=2, dim=axis).square().mean() for axis in (1, 2))
        penalty = 0.02 * roughness + 0.002 * model.envelope.square().mean()
        return self._misfit(model, rows, step.device) + penalty

    def validate(self, model: Optics, device: torch.device) -> dict[str, float]:
        rows = torch.arange(min(16, len(self.objects)))
        return {"validation_loss": float(self._misfit(model, rows, device))}
