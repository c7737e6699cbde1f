"""The log-posterior over position, as a band-limited function that can be read anywhere.

    ℓ(θ) = Σ_r Σ_c T_c(r − θ) φ_c(r) − Σ_r A(r − θ),    r over the pixels of the frame.

T is the template and φ the feature maps. The second sum stands for the likelihood's normalisation,
and changes only where the frame's edge cuts the template. With μ the mean of φ about the target,
∇A = Σ_c μ_c ∇T_c makes the mean of ∇ℓ vanish at the true position, wherever that is.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from scatterscope.locate.maps import phasor

#: Around its peak, the posterior is read on a fine grid that reaches this many pixels.
_NEAR = 3.0
_GROWTH = 0.3
_COARSEST = 0.6
#: Masses below exp(−40) of the largest count as that: subnormal numbers are very slow.
_FAINTEST = -40


def _ramp(values: torch.Tensor) -> torch.Tensor:
    return values.clamp(0, 1).mul(math.pi / 2).sin().square()


def band(period: Sequence[int]) -> torch.Tensor:
    """The share of each term of a real FFT that templates pass. It falls to 0 at Nyquist."""
    y, x = torch.fft.fftfreq(period[0])[:, None], torch.fft.rfftfreq(period[1])
    return _ramp((0.5 - y.abs()) / 0.1) * _ramp((0.5 - x) / 0.1)


def _near_share(offsets: torch.Tensor) -> torch.Tensor:
    """How much of an integral the fine grid takes at these offsets. Whole pixels take the rest."""
    return _ramp((_NEAR - offsets.abs()) / 2)


def _nodes(finest: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Offsets whose spacing grows smoothly from `finest`, and their weights in an integral."""
    nodes = [0.0]
    while nodes[-1] < _NEAR:
        spacing = math.hypot(finest, _GROWTH * (nodes[-1] + finest / 2))
        nodes.append(nodes[-1] + (spacing**-4 + _COARSEST**-4) ** -0.25)
    offsets = torch.tensor([-node for node in nodes[:0:-1]] + nodes)
    return offsets[1:-1], (offsets[2:] - offsets[:-2]) / 2 * _near_share(offsets[1:-1])


class _Correlation(torch.autograd.Function):
    """Σ_c FFT(maps) × filters. PyTorch's own gradient of a real FFT takes several times longer."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor, filters: torch.Tensor, period: Any) -> torch.Tensor:
        spectra = torch.fft.rfft2(maps, period)
        ctx.save_for_backward(spectra, filters)
        ctx.period = period
        return (spectra * filters).sum(1)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        spectra, filters = ctx.saved_tensors
        by_filters = (spectra * gradient.conj()[:, None]).sum(0).conj()
        if not ctx.needs_input_grad[0]:
            return None, by_filters, None
        # The inverse real FFT counts the inner columns twice.
        halved = filters.conj().clone()
        halved[..., 1:-1] /= 2
        by_maps = torch.fft.irfft2(gradient[:, None] * halved, ctx.period, norm="forward")
        return by_maps, by_filters, None


class _Axis(nn.Module):
    """The frequencies and the grids along x or y."""

    frequency: torch.Tensor
    waves: torch.Tensor
    whole: torch.Tensor

    def __init__(
        self, period: int, limits: Sequence[float], nodes: torch.Tensor, real: bool
    ) -> None:
        super().__init__()
        self.period, (self.low, self.high) = period, limits
        frequency = (torch.fft.rfftfreq if real else torch.fft.fftfreq)(period)
        twice = 1 + real * (frequency > 0)
        waves = phasor(2 * math.pi * frequency[:, None] * nodes) * twice[:, None] / period
        whole = torch.fft.fftfreq(period, 1 / period).round()
        for name, values in {"frequency": frequency, "waves": waves, "whole": whole}.items():
            self.register_buffer(name, values, persistent=False)

    def ramp(self, centre: torch.Tensor) -> torch.Tensor:
        return phasor(centre[:, None] * (2 * math.pi * self.frequency))

    def wrapped(self, centre: torch.Tensor) -> torch.Tensor:
        """The positions a whole number of pixels from `centre`, within the one period in use."""
        start = (self.low + self.high - self.period) / 2
        return (centre[:, None] + self.whole - start) % self.period + start

    def prior(self, positions: torch.Tensor) -> torch.Tensor:
        """The log of a flat prior over the range."""
        return torch.where((positions < self.low) | (positions > self.high), -1e30, 0.0)


class Posterior(nn.Module):
    """Works on spectra of ℓ, which repeats with an even (rows, columns) `period`.

    `limits` is the (low, high) of θ along x and y, and `finest` the grid's spacing at the peak.
    """

    nodes: torch.Tensor
    near_weights: torch.Tensor
    far_weights: torch.Tensor
    band: torch.Tensor

    def __init__(
        self, period: Sequence[int], limits: Sequence[Sequence[float]], finest: float
    ) -> None:
        super().__init__()
        nodes, weights = _nodes(finest)
        self.period = tuple(period)
        self.x = _Axis(period[1], limits[0], nodes, real=True)
        self.y = _Axis(period[0], limits[1], nodes, real=False)
        self.refinements = 1 + max(0, math.ceil(math.log(0.15 / finest, 6)))
        far = 1 - _near_share(self.y.whole)[:, None] * _near_share(self.x.whole)
        buffers = {
            "nodes": nodes,
            "near_weights": (weights[:, None] * weights).log(),
            "far_weights": far.log().clamp(min=-1e30),
            "band": band(period),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def filters(self, template: torch.Tensor) -> torch.Tensor:
        """What to multiply the maps' spectra by, for a template as large as the period."""
        return (torch.fft.rfft2(template) * self.band).conj().resolve_conj()

    def edge_terms(
        self, template: torch.Tensor, mean: torch.Tensor, shape: Sequence[int]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """For frames of `shape`, the spectra of Σ A, and of the mean of ℓ at the true position."""
        spectrum, x, y = self.filters(template).conj(), self.x.frequency, self.y.frequency[:, None]
        slopes = torch.stack([spectrum, 1j * x * spectrum, 1j * y * spectrum])
        products = (torch.fft.irfft2(slopes, self.period) * mean).sum(1)
        level, along_x, along_y = torch.fft.rfft2(products)
        # The potential that fits the field μ ∇T best.
        potential = -1j * (x * along_x + y * along_y) / (x**2 + y**2).clamp(min=1e-12)
        frame = torch.fft.rfft2(mean.new_ones(*shape), self.period) * (self.band > 1e-6)
        return potential.conj() * frame, (level - potential).conj() * frame

    def spectrum(self, maps: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
        """The (frame, row, column) spectrum of Σ T φ."""
        return _Correlation.apply(maps, filters, self.period)

    def value(self, spectrum: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        """The function with one (row, column) `spectrum`, at each (x, y)."""
        middle = len(self.nodes) // 2
        x, y = (a.ramp(at[:, i]) * a.waves[:, middle] for i, a in enumerate((self.x, self.y)))
        return ((y @ spectrum) * x).sum(1).real

    def _centred(self, spectrum: torch.Tensor, centre: torch.Tensor) -> torch.Tensor:
        return spectrum * self.x.ramp(centre[:, 0])[:, None] * self.y.ramp(centre[:, 1])[..., None]

    def _prior(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self.x.prior(x)[:, None] + self.y.prior(y)[..., None]

    def _near(self, centred: torch.Tensor) -> torch.Tensor:
        return ((centred @ self.x.waves).mT @ self.y.waves).real.mT

    def _masses(self, spectrum: torch.Tensor, centre: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """ℓ at `centre`, and the log of the mass in each cell of the fine and the coarse grid."""
        centred = self._centred(spectrum, centre)
        near, far = self._near(centred), torch.fft.irfft2(centred, self.period)
        middle = len(self.nodes) // 2
        height = near[:, middle, middle, None, None]
        x, y = centre.T
        near = near - height + self._prior(x[:, None] + self.nodes, y[:, None] + self.nodes)
        far = far - height + self._prior(self.x.wrapped(x), self.y.wrapped(y))
        return height.flatten(), near + self.near_weights, far + self.far_weights

    def surprise(self, spectrum: torch.Tensor, true: torch.Tensor) -> torch.Tensor:
        """−ln p(true position | frame), for each frame."""
        _, near, far = self._masses(spectrum, true)
        masses = torch.cat([near.flatten(1), far.flatten(1)], 1)
        return masses.clamp(min=masses.detach().amax(1, keepdim=True) + _FAINTEST).logsumexp(1)

    def _peak(self, spectrum: torch.Tensor) -> torch.Tensor:
        """The (x, y) at which ℓ is highest, to within the finest spacing."""

        def highest(values: torch.Tensor, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            index = (values + self._prior(x, y)).flatten(1).argmax(1, keepdim=True)
            columns = values.shape[2]
            return torch.cat([x.gather(1, index % columns), y.gather(1, index // columns)], 1)

        zero = self.nodes.new_zeros(len(spectrum))
        whole = torch.fft.irfft2(spectrum, self.period)
        centre = highest(whole, self.x.wrapped(zero), self.y.wrapped(zero))
        for _ in range(self.refinements):
            near = self._near(self._centred(spectrum, centre))
            centre = highest(near, centre[:, :1] + self.nodes, centre[:, 1:] + self.nodes)
        return centre

    def moments(self, spectrum: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The posterior's mean and deviation, its peak, and ℓ there."""
        centre = self._peak(spectrum)
        height, near, far = self._masses(spectrum, centre)
        top = torch.maximum(near.amax((1, 2), True), far.amax((1, 2), True))
        near, far = ((masses - top).clamp_(min=_FAINTEST).exp_() for masses in (near, far))
        means, deviations = [], []
        for index, axis in enumerate((self.x, self.y)):
            mass = torch.cat([near.sum(1 + index), far.sum(1 + index)], 1)
            mass /= mass.sum(1, keepdim=True)
            far_offsets = axis.wrapped(centre[:, index]) - centre[:, index, None]
            offsets = torch.cat([self.nodes.expand(len(mass), -1), far_offsets], 1)
            means.append((mass * offsets).sum(1))
            deviations.append((mass * (offsets - means[-1][:, None]).square()).sum(1).sqrt())
        return centre + torch.stack(means, 1), torch.stack(deviations, 1), centre, height
