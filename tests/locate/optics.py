"""Recordings with a known truth, which share no code with the product."""

import numpy as np
from scipy import special


def counts(rate, seed=0):
    return np.random.default_rng(seed).poisson(rate).astype(np.uint32)


def gaussian(shape, x, y, width, height=None):
    """Unit spots at (x, y), integrated over pixels. Arguments may be arrays."""

    def line(size, centre, sigma):
        edges = np.arange(size + 1) - 0.5 - np.asarray(centre, float)[..., None]
        return np.diff(special.ndtr(edges / np.asarray(sigma, float)[..., None]))

    rows = line(shape[0], y, width if height is None else height)
    return rows[..., :, None] * line(shape[1], x, width)[..., None, :]


def spot(side=13, photons=2000, sigma=1.2, floor=10):
    """The rate of a spot at an offset (x, y) from near the middle."""
    return lambda x, y: (
        floor + photons * gaussian((side, side), side / 2 - 0.7 + x, side / 2 - 0.2 + y, sigma)
    )


def astigmatic_light(shape, z, x, y):
    """z is in nanometres."""
    return gaussian(shape, x, y, *(1.2 * np.hypot(1, (z + focus) / 400) for focus in (-300, 300)))


def astigmatic(photons=3000, shape=(24, 26)):
    return lambda z, x=0, y=0: 10 + photons * astigmatic_light(shape, z, 12.3 + x, 11.8 + y)


def helix(photons=3000, shape=(28, 26), turn=75):
    """Two lobes that turn by ±`turn` degrees over ±800 nm."""

    def rate(z, x=0, y=0):
        arm, sigma = 4 * np.exp(1j * np.radians(turn) * z / 800), 1.3 * np.hypot(1, z / 1200)
        lobes = (
            gaussian(shape, 12.3 + x + way * arm.real, 13.6 + y + way * arm.imag, sigma)
            for way in (1, -1)
        )
        return 10 + photons / 2 * sum(lobes)

    return rate


def _modes(side, grain, rng):
    k = np.fft.fftfreq(side)
    modes = (rng.normal(size=(side, side)) + 1j * rng.normal(size=(side, side))) * (
        np.hypot(k, k[:, None]) < 0.5 / grain
    )
    return modes / np.sqrt(np.mean(abs(np.fft.ifft2(modes)) ** 2))


def wavemeter(side=32, grain=5, seed=1):
    """Speckle that changes wholly over some tens of picometres."""
    rng = np.random.default_rng(seed)
    modes, delay = _modes(side, grain, rng), rng.normal(size=(side, side))

    def rate(pm):
        phases = np.exp(0.1j * delay * np.asarray(pm)[..., None, None])
        return 5 + 200 * abs(np.fft.ifft2(modes * phases)) ** 2

    return rate


def wide_scan(grain=7, seed=2):
    """Static speckle that a stage moves over many grains."""
    modes, k = _modes(128, grain, np.random.default_rng(seed)), np.fft.fftfreq(128)
    rows, waves = np.fft.ifft(modes, axis=0)[:24], np.exp(2j * np.pi * np.outer(k, range(28))) / 128

    def rate(x):
        ramp = np.exp(-2j * np.pi * k * np.asarray(x)[..., None, None])
        return 3 + 20 * abs(rows * ramp @ waves) ** 2

    return rate


def defocused_beads(shape, places, z, brightness):
    """One frame of beads at (x, y) `places` and depths `z` in µm, with a focus at 50.

    They are discs of 0.3 px per µm, bright-rimmed on one side, and σ = 0.8 px in focus.
    """
    frame, fine = np.zeros(shape), (np.arange(3 * 49) - 1) / 3 - 24
    for (x, y), depth, light in zip(places, z - 50, brightness, strict=True):
        column, row = round(x), round(y)
        squash = 1 + 0.04 * np.tanh(depth / 8)
        radius = np.hypot((fine - x + column) * squash, (fine[:, None] - y + row) / squash)
        edge = 0.3 * np.hypot(depth, 2)
        disc = special.ndtr((edge - radius) / (0.75 + 0.006 * abs(depth)))
        disc *= np.exp(0.2 * np.tanh(depth / 10) * np.minimum(radius / edge, 1.5) ** 2)
        padded = np.pad(frame, 48)
        disc = disc.reshape(49, 3, 49, 3).sum((1, 3))
        padded[row + 24 : row + 73, column + 24 : column + 73] += light * disc / disc.sum()
        frame = padded[48:-48, 48:-48]
    return frame


def true_bound(rate, point, step=1e-3):
    """The Cramér–Rao bound at `point`, with the brightness and the floor unknown."""
    point = np.asarray(point, float)
    mean, steps = rate(*point).ravel(), step * np.eye(len(point))
    slopes = [(rate(*(point + h)) - rate(*(point - h))).ravel() / (2 * step) for h in steps]
    slopes = np.array([*slopes, mean, np.ones(mean.size)])
    return np.sqrt(np.diag(np.linalg.inv(slopes / mean @ slopes.T)))[: len(point)]
