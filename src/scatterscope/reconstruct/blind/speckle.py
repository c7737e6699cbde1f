"""One frame's speckle: its fluctuations, their spectrum, and how far either reaches."""

import math
from functools import cached_property

import scipy.fft
import torch
import torch.nn.functional as F

from scatterscope.reconstruct.objects import Shape, power_of

#: The illumination is taken to be even over this share of the frame's side.
EVEN_SHARE = 1 / 12
#: No speckle grain lies this many standard deviations above its surroundings. A hot pixel does.
BRIGHTEST = 10.0
#: Standard deviations by which a correlation must stand out, among some 10⁵ that are tried.
SIGNIFICANT = 6.0
RINGS = 100
FEWEST_GRAINS = 100
#: The 99th percentile of a slope's size over its mean, where slopes follow Laplace's law.
LAPLACE_TAIL = math.log(100)

Pair = tuple[float, float]


def frequencies(rows: int, columns: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The (row, 1) and (column,) frequencies of a real FFT, in cycles per sample."""
    return (
        torch.fft.fftfreq(rows, device=device)[:, None],
        torch.fft.rfftfreq(columns, device=device),
    )


def offsets(count: int, device: torch.device) -> torch.Tensor:
    """0, 1, 2, ..., −2, −1: the order of an FFT."""
    return (torch.arange(count, device=device) + count // 2) % count - count // 2


def middle(array: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """The rows×columns values about zero of a periodic array, in the order of an FFT."""
    return array[offsets(rows, array.device) % len(array)][
        :, offsets(columns, array.device) % array.shape[1]
    ]


def nearby(array: torch.Tensor, width: int) -> torch.Tensor:
    """The mean over width×width neighbours of a periodic array."""
    return F.avg_pool2d(F.pad(array[None], [width // 2] * 4, "circular"), width, 1)[0]


def taper(position: torch.Tensor, flat: float) -> torch.Tensor:
    """1 up to a |position| of `flat`, and then half a cosine down to 0 at 1."""
    return torch.cos(math.pi / 2 * ((position.abs() - flat) / (1 - flat)).clamp(0, 1)).square()


def fast_size(least: float) -> int:
    """The next even length whose FFT is quick."""
    return 2 * scipy.fft.next_fast_len(math.ceil(least / 2), real=True)


def _local_fit(image: torch.Tensor, width: float, degree: int) -> torch.Tensor:
    """Polynomials fitted under a sliding Gaussian of standard deviation `width`.

    A plain blur, of degree 0, misses a curved or sloping envelope by more than faint speckle.
    """
    step = max(1, int(width / 4))
    coarse = F.avg_pool2d(image[None], step, ceil_mode=True)[0]
    weights = []
    for count in image.shape:
        places = torch.arange(count, device=image.device, dtype=torch.float64)
        centres = F.avg_pool1d(places[None], step, ceil_mode=True)
        distance = (places[:, None] - centres) / width
        terms = torch.linalg.vander(distance, N=3)[..., : degree + 1]
        weighted = (terms * (-distance.square() / 2).clamp(-30).exp()[..., None]).mT
        weights.append(torch.linalg.solve(weighted @ terms, weighted)[:, 0].float())
    return weights[0] @ coarse @ weights[1].T


def fluctuations(frame: torch.Tensor, width: float) -> torch.Tensor:
    """The frame less its envelope, at the same contrast wherever it is lit, fading at its edges.

    The camera's gain and offset drop out, and so do its stripes along rows and columns.
    """
    # A counter far above the light would bend the envelope, and one frame cannot show it counting.
    sample = frame.flatten()[:: frame.numel() // 50_000 | 1]
    low, high = sample.quantile(sample.new_tensor([0.002, 0.998]))
    frame = frame.clamp(low - 3 * (high - low), high + 3 * (high - low))
    varying = frame - frame.mean()
    varying /= varying.abs().max().clamp(1e-37)
    varying -= _local_fit(varying, width, 2)
    for _ in range(2):
        variance = _local_fit(varying.square(), width, 0)
        # The last term keeps rounding errors small in a frame that is all envelope.
        spread = (variance + 0.1 * variance.mean() + 1e-9).sqrt()
        varying = varying.clamp(-BRIGHTEST * spread, BRIGHTEST * spread)
    varying /= spread
    varying -= varying.mean(0)
    varying -= varying.mean(1, keepdim=True)
    rows, columns = (
        taper(torch.linspace(-1, 1, n, device=frame.device), 0.94) for n in frame.shape
    )
    return varying.mul_(rows[:, None]).mul_(columns)


def smoothed_spectrum(correlation: torch.Tensor, reach: Shape, flat: float = 0.0) -> torch.Tensor:
    """The spectrum in 2·`reach` bins a side, from the lags within ±`reach` under a taper."""
    rows, columns = (taper(offsets(2 * n, correlation.device) / n, flat) for n in reach)
    lags = middle(correlation, 2 * reach[0], 2 * reach[1])
    return torch.fft.fft2(lags * rows[:, None] * columns).real


class Speckle:
    """The second-order statistics of one frame. Pairs are (along rows, along columns)."""

    def __init__(self, frame: torch.Tensor) -> None:
        self.device, self.pixels = frame.device, frame.numel()
        self.envelope_width = EVEN_SHARE * math.sqrt(self.pixels)
        self.image = fluctuations(frame, self.envelope_width)
        self.shape = (fast_size(frame.shape[0]), fast_size(frame.shape[1]))
        self.modes = torch.fft.rfft2(self.image, self.shape, norm="ortho")
        self.radius = torch.hypot(*frequencies(*self.shape, self.device))
        power = power_of(self.modes)
        # The envelope took the lowest frequencies with it. Their neighbours stand in for them.
        exponent = 2 * (math.pi * self.envelope_width * self.radius).square().clamp(max=20)
        kept = (1 - (1 + exponent) * (-exponent).exp()).square()
        power /= kept.clamp(0.3)
        self.power = torch.where(kept < 0.3, power[(kept >= 0.3) & (kept < 0.95)].mean(), power)
        self.correlation = torch.fft.irfft2(self.power, self.shape)

    @cached_property
    def _moments(self) -> Pair:
        """Skewness and excess kurtosis: medians over the lit ninths, which an edge cannot sway."""
        squared = self.image.square()
        second, third, fourth = (
            F.adaptive_avg_pool2d(power[None], 3).flatten()
            for power in (squared, squared * self.image, squared.square())
        )
        lit = second >= 0.5 * second.max()
        skewness, kurtosis = (third / second**1.5)[lit], (fourth / second**2 - 3)[lit]
        return float(skewness.median().nan_to_num()), float(kurtosis.median().nan_to_num())

    @property
    def skewness(self) -> float:
        """That of the speckle without the camera's noise: 2 for one polarisation of a laser."""
        signal = 1 - self.floor / max(float(self.correlation[0, 0]), 1e-30)
        return self._moments[0] / max(signal, 0.5) ** 1.5

    @cached_property
    def grains(self) -> float:
        """About how many grains the frame holds."""
        return float(4 * self.power.sum() ** 2 / self.power.square().sum().clamp(1e-30))

    @cached_property
    def is_speckle(self) -> bool:
        """Whether the frame has many grains, whose brightness follows about a gamma law.

        That law has a skewness from 0 to 2, and an excess kurtosis of 1.5 times its square.
        """
        skewness, kurtosis = self._moments
        varied = bool(self.grains > FEWEST_GRAINS and self.correlation[0, 0] > 0.01)
        return varied and -0.5 < skewness < 3 and kurtosis < 2.5 * skewness**2 + 2

    @cached_property
    def edginess(self) -> float:
        """How much more of the frame's slope lies in a few edges than laser speckle's does.

        That speckle's slopes follow Laplace's law, so it gives 1. A photograph has flat areas and
        edges, and gives about 2. An iris or a shadow lengthens the tail of the brightness as much
        as that of the slopes, and so does not count.
        """
        ninths = [part for rows in self.image.tensor_split(3) for part in rows.tensor_split(3, 1)]
        variances = torch.stack([part.square().mean() for part in ninths])
        ratios = [
            _tail(part.diff(dim=axis)) / _tail(part).clamp(LAPLACE_TAIL)
            for part, lit in zip(ninths, variances >= 0.5 * variances.max(), strict=True)
            for axis in (0, 1)
            if lit
        ]
        return float(torch.stack(ratios).median())

    def spectrum(self, reach: Shape, flat: float = 0.0) -> torch.Tensor:
        return smoothed_spectrum(self.correlation, reach, flat)

    @cached_property
    def floor(self) -> float:
        """The spectrum's level where there is only noise."""
        return float(self.spectrum((16, 16)).abs().quantile(0.05))

    @cached_property
    def _ring(self) -> torch.Tensor:
        return (self.radius * 2 * RINGS).round().long().clamp(max=RINGS + 1)

    @cached_property
    def profile(self) -> torch.Tensor:
        """The mean power in rings up to half a cycle per pixel, and then in the corners."""
        ring = self._ring.flatten()
        return torch.bincount(ring, self.power.flatten()) / torch.bincount(ring).clamp(1)

    def lag_extent(self, faintest: float) -> Pair:
        """The largest lags, in pixels, at which the speckle is correlated with itself.

        Flattening the spectrum first brings out the faint rim of the correlation, and removes
        halos. Features under `faintest` of the peak are taken for ghosts.
        """
        level = F.max_pool1d(self.profile[None], 3, 1, 1)[0]
        signal = (level - self.floor).clamp(0)
        weights = signal / (level + 1e-3 * level.max() + 2 * self.floor).square()
        sharpened = torch.fft.irfft2((self.power - self.floor) * weights[self._ring], self.shape)
        sharpened = middle(sharpened, self.shape[0] // 4 * 2, self.shape[1] // 4 * 2)
        noise = 1.48 * sharpened[::3, ::3].abs().median()
        least = max(float(SIGNIFICANT * noise / sharpened[0, 0].clamp(1e-30)), faintest)
        rows, columns = _reach(sharpened > least * sharpened[0, 0])
        # The noisier the correlation, the more of its rim is hidden.
        margin = min(2.0, 1.05 + 5 * least)
        return margin * rows, margin * columns

    def band(self, faintest: float) -> Pair:
        """The highest frequencies, in cycles per pixel, with more than `faintest` of the peak."""
        for reach in (24, 96):
            reach = min(reach, min(self.shape) // 6)
            power = self.spectrum((reach, reach))
            scatter = SIGNIFICANT * reach / math.sqrt(self.pixels)
            least = max(faintest * float(power.max()), (0.5 + scatter) * self.floor)
            rows, columns = _reach(power - self.floor > least)
            if min(rows, columns) > 8:
                break
        return (rows + 0.5) / (2 * reach), (columns + 0.5) / (2 * reach)


def _tail(values: torch.Tensor) -> torch.Tensor:
    """The 99th percentile of the values' size, over its mean."""
    sizes = values.abs().flatten()
    return sizes.kthvalue(math.ceil(0.99 * len(sizes))).values / sizes.mean().clamp(1e-30)


def _reach(found: torch.Tensor) -> Pair:
    """The largest offsets from zero at which a periodic array is true."""
    rows, columns = (
        float((offsets(len(any_), found.device).abs() * any_).max())
        for any_ in (found.any(1), found.any(0))
    )
    return rows, columns
