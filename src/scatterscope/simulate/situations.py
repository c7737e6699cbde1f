"""Ordinary laboratory recordings whose true bound is known: scans, moving targets, few frames.

All frames are photon counts, so the truth is J = Σ (∂μ)² / μ, with brightness and floor known.
`draw(kind, seed)` gives one of a kind at random: its optics, size, light level, gain and offset.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import signal, special

from scatterscope.core.errors import require_choice

Rate = Callable[..., np.ndarray]
Random = np.random.Generator


@dataclass(frozen=True, eq=False)
class Situation:
    """The `arguments` of `estimate_bound`, the true `crb`, and the true rms `motion`, if any."""

    arguments: dict[str, Any]
    crb: np.ndarray
    motion: np.ndarray | None = None
    drawn: dict[str, float] = field(default_factory=dict)


def true_bound(rate: Rate, point: ArrayLike, step: float = 1e-3) -> np.ndarray:
    """That of Poisson counts whose mean is `rate(*point)`."""
    at = np.atleast_1d(point).astype(float)
    slopes = np.array([rate(*(at + h)) - rate(*(at - h)) for h in step * np.eye(len(at))])
    slopes = slopes.reshape(len(at), -1) / (2 * step)
    return np.sqrt(np.diag(np.linalg.inv(slopes / rate(*at).ravel() @ slopes.T)))


def gaussian_spot(
    side: int, x: ArrayLike, y: ArrayLike, width: ArrayLike, height: ArrayLike | None = None
) -> np.ndarray:
    """A unit spot at (x, y) from the frame's centre, integrated over pixels. All may be arrays."""

    def line(centre: ArrayLike, sigma: ArrayLike) -> np.ndarray:
        edges = np.arange(side + 1) - side / 2 - np.asarray(centre, float)[..., None]
        return np.diff(special.ndtr(edges / np.asarray(sigma, float)[..., None]))

    return line(y, width if height is None else height)[..., :, None] * line(x, width)[..., None, :]


def _radial(side: int, x: float, y: float, profile: Rate) -> np.ndarray:
    """`profile` of the radius, averaged over each pixel."""
    fine = (np.arange(5 * side) + 0.5) / 5 - side / 2
    radius = np.hypot(fine - x, fine[:, None] - y) + 1e-9
    return profile(radius).reshape(side, 5, side, 5).mean((1, 3))


def _speckle_modes(rng: Random, side: int, grain: float) -> np.ndarray:
    """The Fourier modes of a field of unit mean intensity."""
    k, (real, imaginary) = np.fft.fftfreq(side), rng.normal(size=(2, side, side))
    modes = (real + 1j * imaginary) * (np.hypot(k, k[:, None]) < 0.5 / grain)
    return modes / np.sqrt(np.mean(abs(np.fft.ifft2(modes)) ** 2))


class _Bench:
    """The random choices of one draw. Each is noted in `drawn`."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.drawn: dict[str, float] = {}

    def between(self, name: str, low: float, high: float) -> float:
        """Evenly on a logarithmic scale, if it can be."""
        rng = self.rng
        value = low * (high / low) ** rng.uniform() if low > 0 else rng.uniform(low, high)
        self.drawn[name] = value
        return value

    def count(self, name: str, low: float, high: float) -> int:
        self.drawn[name] = value = round(self.between(name, low, high))
        return value

    def counts(self, rate: np.ndarray, frames: int | None = None) -> np.ndarray:
        return self.rng.poisson(rate, rate.shape if frames is None else (frames, *rate.shape))

    def spot(self, sides: tuple[float, float], sigmas: tuple[float, float] = (0.9, 2.5)) -> Rate:
        side = self.count("side", *sides)
        sigma = self.between("sigma", sigmas[0], max(sigmas[0], min(sigmas[1], side / 6)))
        photons, floor = self.between("photons", 500, 3e5), self.between("floor", 1, 100)
        left, top = self.rng.uniform(-0.6, 0.6, 2)
        return lambda x, y: floor + photons * gaussian_spot(side, left + x, top + y, sigma)


def _z_scan(bench: _Bench, planes: int, repeats: int, photons: float) -> Situation:
    """An astigmatic bead, in nanometres, one plane after another."""
    side, waist = bench.count("side", 18, 32), bench.between("sigma", 1, 1.5)
    depth, floor = bench.between("depth", 350, 600), bench.between("floor", 3, 50)
    left, top = bench.rng.uniform(-0.6, 0.6, 2)

    def rate(z: Any) -> np.ndarray:
        width, height = (waist * np.hypot(1, (z + focus) / depth) for focus in (-300, 300))
        return floor + photons * gaussian_spot(side, left + 0 * z, top + 0 * z, width, height)

    z, at = np.repeat(np.linspace(-780, 780, planes), repeats), bench.between("at", -500, 500)
    labels = {"labels": pd.DataFrame({"z": z}), "parameter": "z", "unit": "nm", "at": at}
    return Situation({"frames": bench.counts(rate(z)), **labels}, true_bound(rate, at))


def z_scan(bench: _Bench) -> Situation:
    counts = bench.count("planes", 20, 60), bench.count("repeats", 15, 50)
    return _z_scan(bench, *counts, bench.between("photons", 1500, 30_000))


def sparse_z_scan(bench: _Bench) -> Situation:
    """As calibrations are usually taken: a bright bead, many planes, few frames of each."""
    counts = bench.count("planes", 50, 120), bench.count("repeats", 2, 5)
    return _z_scan(bench, *counts, bench.between("photons", 15_000, 3e5))


def wavemeter(bench: _Bench) -> Situation:
    """The whole speckle pattern changes with the wavelength."""
    side, light = bench.count("side", 24, 64), bench.between("light", 20, 5000)
    modes = _speckle_modes(bench.rng, side, bench.between("grain", 2.5, 8))
    delay, step = bench.rng.normal(size=(side, side)), bench.between("step", 0.15, 1)

    def rate(pm: float) -> np.ndarray:
        return 5 + light * abs(np.fft.ifft2(modes * np.exp(0.1j * delay * pm))) ** 2

    frames = bench.count("frames", 300, 2000)
    minus, centre, plus = (bench.counts(rate(pm), frames) for pm in (-step, 0, step))
    sets = {"frames": centre, "minus": minus, "plus": plus, "step": step, "unit": "pm"}
    return Situation(sets, true_bound(rate, 0))


def wide_scan(bench: _Bench) -> Situation:
    """Static speckle that a stage moves steadily over many grains."""
    modes, k = _speckle_modes(bench.rng, 128, bench.between("grain", 4, 10)), np.fft.fftfreq(128)
    light, side = bench.between("light", 10, 2000), bench.count("side", 16, 32)
    rows = np.fft.ifft(modes, axis=0)[:side]

    def rate(x: Any) -> np.ndarray:
        turns = np.exp(-2j * np.pi * k * np.asarray(x)[..., None, None])
        return 3 + light * abs(np.fft.ifft(rows * turns)[..., : side + 4]) ** 2

    x = np.linspace(-1, 1, bench.count("frames", 1000, 3000)) * bench.between("reach", 10, 50)
    labels = {"labels": pd.DataFrame({"x": x}), "parameter": "x", "at": 0}
    return Situation({"frames": bench.counts(rate(x)), **labels}, true_bound(rate, 0))


def frame_counter(bench: _Bench) -> Situation:
    """The camera writes its frame number into the first pixels of an ordered scan."""
    rate, frames = bench.spot((16, 40), (1.2, 3)), bench.count("frames", 500, 4000)
    x, pixels = np.linspace(-1, 1, frames), bench.count("pixels", 1, 4)
    stack = bench.counts(rate(x, 0 * x))
    stack[:, 0, :pixels] = np.arange(frames)[:, None] // 10 ** np.arange(pixels)
    labels = {"labels": pd.DataFrame({"x": x}), "parameter": "x"}
    return Situation({"frames": stack, **labels}, true_bound(lambda x: rate(x, 0), 0))


def power_step(bench: _Bench) -> Situation:
    """The laser's power changed between two positions."""
    rate, frames = bench.spot((16, 40), (1.2, 3)), bench.count("frames", 500, 4000)
    change, step = bench.between("change", -0.15, 0.15), bench.between("step", 0.1, 0.4)
    minus, plus = (bench.counts(rate(s * step, 0) * (1 + s * change / 2), frames) for s in (-1, 1))
    sets = {"minus": minus, "plus": plus, "step": step}
    return Situation(sets, true_bound(lambda x: rate(x, 0), 0))


def _moving_bead(bench: _Bench, rate: Rate, motion: float, memory: float) -> Situation:
    frames = bench.count("frames", 1000, 5000)
    kicks = bench.rng.normal(0, motion * np.sqrt(1 - memory**2), (2, frames + 3000))
    path = signal.lfilter([1], [1, -memory], kicks)[:, 3000:]
    path -= path.mean(axis=1, keepdims=True)
    return Situation({"frames": bench.counts(rate(*path))}, true_bound(rate, [0, 0]), path.std(1))


def trapped_bead(bench: _Bench) -> Situation:
    """The bead's own motion is what the user measures. It is not noise."""
    motion, memory = bench.between("motion", 0.1, 1.2), bench.between("memory", 0, 0.9)
    return _moving_bead(bench, bench.spot((16, 32)), motion, memory)


def diffusing_bead(bench: _Bench) -> Situation:
    motion, memory = bench.between("motion", 1, 3), 1 - bench.between("forgetting", 5e-4, 0.01)
    return _moving_bead(bench, bench.spot((32, 48)), motion, memory)


def few_frames(bench: _Bench) -> Situation:
    rate, frames = bench.spot((7, 32)), bench.count("frames", 20, 100)
    return Situation({"frames": bench.counts(rate(0, 0), frames)}, true_bound(rate, [0, 0]))


def airy_bead(bench: _Bench) -> Situation:
    """Sampled as microscopes usually are."""
    k, side = 2 * np.pi * 0.21 / bench.between("sigma", 0.9, 1.8), bench.count("side", 11, 32)
    photons, floor = bench.between("photons", 1000, 3e5), bench.between("floor", 2, 50)
    left, top = bench.rng.uniform(-0.6, 0.6, 2)

    def rate(x: float, y: float) -> np.ndarray:
        spot = _radial(side, left + x, top + y, lambda r: (special.j1(k * r) / r) ** 2)
        return floor + photons / np.pi * spot

    frames = bench.counts(rate(0, 0), bench.count("frames", 300, 3000))
    return Situation({"frames": frames}, true_bound(rate, [0, 0]))


def hologram(bench: _Bench) -> Situation:
    """Rings that fill the frame."""
    side, light = bench.count("side", 24, 56), bench.between("light", 200, 20_000)
    chirp, depth = side * bench.between("chirp", 0.55, 1.5), bench.between("depth", 0.1, 0.5)
    phase, (left, top) = bench.between("phase", 0, 6.3), bench.rng.uniform(-1.5, 1.5, 2)

    def profile(r: np.ndarray) -> np.ndarray:
        return light * abs(1 + depth / (1 + r**2 / 60) * np.exp(1j * (r**2 / chirp + phase))) ** 2

    def rate(x: float, y: float) -> np.ndarray:
        return _radial(side, left + x, top + y, profile)

    frames = bench.count("frames", 300, 3000)
    plain = bench.counts(np.full((side, side), light), frames)
    sets = {"frames": bench.counts(rate(0, 0), frames), "background": plain}
    return Situation(sets, true_bound(rate, [0, 0]))


def _dark_spot(bench: _Bench, change: float, plain: int) -> Situation:
    """A faint dark spot on bright static speckle."""
    side, light = bench.count("side", 24, 48), bench.between("light", 10_000, 40_000)
    grains = abs(np.fft.ifft2(_speckle_modes(bench.rng, side, bench.between("grain", 3, 6)))) ** 2
    pattern = light * (1 + bench.between("pattern", 0.02, 0.1) * grains)
    sigma, contrast = bench.between("sigma", 1.4, 2.5), bench.between("contrast", 0.01, 0.05)

    def rate(x: float, y: float) -> np.ndarray:
        return pattern - light * contrast * 2 * np.pi * sigma**2 * gaussian_spot(side, x, y, sigma)

    frames = bench.counts(rate(0, 0), bench.count("frames", 1000, 3000))
    sets = {"frames": frames, "background": bench.counts(pattern * (1 + change), plain)}
    return Situation(sets, true_bound(rate, [0, 0]))


def brighter_background(bench: _Bench) -> Situation:
    return _dark_spot(bench, bench.between("change", -0.2, 0.2), bench.count("plain", 1000, 3000))


def short_background(bench: _Bench) -> Situation:
    return _dark_spot(bench, 0, bench.count("plain", 30, 150))


def bad_frames(bench: _Bench) -> Situation:
    """A cosmic ray on the target, a blank frame, a half-written one, and a time stamp in all."""
    rate, frames = bench.spot((14, 32)), bench.count("frames", 100, 2000)
    stack = bench.counts(rate(0, 0), frames)
    middle, (hit, blank, half) = len(stack[0]) // 2, bench.rng.choice(frames, 3, replace=False)
    stack[:, 0, :8] = np.arange(frames)[:, None] * 7919 // 10 ** np.arange(8) % 100 * 150
    stack[hit, middle, middle - 2 : middle + 1] = 60_000
    stack[blank], stack[half, middle:] = 0, 0
    return Situation({"frames": stack}, true_bound(rate, [0, 0]))


def two_beads(bench: _Bench) -> Situation:
    """The truth is the brighter one's."""
    side, sigma = bench.count("side", 28, 48), bench.between("sigma", 1, 1.7)
    photons, share = bench.between("photons", 600, 1e5), bench.between("share", 0.2, 0.8)
    floor, apart = bench.between("floor", 3, 50), sigma * bench.between("apart", 5, 10)
    turn = bench.rng.uniform(0, 2 * np.pi)
    left, top = apart / 2 * np.cos(turn), apart / 2 * np.sin(turn)

    def rate(x: float, y: float) -> np.ndarray:
        other = share * gaussian_spot(side, -left, -top, sigma)
        return floor + photons * (gaussian_spot(side, left + x, top + y, sigma) + other)

    frames = bench.counts(rate(0, 0), bench.count("frames", 200, 3000))
    return Situation({"frames": frames}, true_bound(rate, [0, 0]))


SITUATIONS = {
    kind.__name__: kind
    for kind in (
        *(z_scan, sparse_z_scan, wavemeter, wide_scan, frame_counter, power_step, trapped_bead),
        *(diffusing_bead, few_frames, airy_bead, hologram, brighter_background, short_background),
        *(bad_frames, two_beads),
    )
}


def draw(kind: str, seed: int = 0) -> Situation:
    """A random situation of a kind in `SITUATIONS`, as saved with some gain and offset."""
    require_choice("kind", kind, SITUATIONS)
    bench = _Bench(seed)
    situation = SITUATIONS[kind](bench)
    gain, offset = bench.between("gain", 0.25, 8), bench.between("offset", 0, 500)
    recorded = {
        name: (gain * value + offset).astype(np.float32) if isinstance(value, np.ndarray) else value
        for name, value in situation.arguments.items()
    }
    return dataclasses.replace(situation, arguments=recorded, drawn=bench.drawn)
