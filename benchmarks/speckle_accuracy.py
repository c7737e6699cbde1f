"""`speckle` against theory, on synthetic speckle made without the simulators."""

import numpy as np
from common import print_table
from scipy import fft

import scatterscope


def speckle(frames, size=256, grain=(4, 4), order=1, memory=0.0, seed=0):
    """Sums of `order` patterns from an elliptical pupil, whose fields correlate by `memory`."""
    random = np.random.default_rng(seed)
    f = fft.fftfreq(size)
    pupil = np.hypot(f * grain[0], f[:, None] * grain[1]) < 0.5145
    noise = random.standard_normal((frames, order, size, size, 2), np.float32).view(np.complex64)
    for t in range(1, frames):
        noise[t] = memory * noise[t - 1] + (1 - memory**2) ** 0.5 * noise[t]
    return (np.abs(fft.ifft2(noise[..., 0] * pupil)) ** 2).mean(1) * size**4 / pupil.sum() / 2


def cases():
    """(name, frames, contrast, grain, decorrelation)"""
    random = np.random.default_rng(1)
    y, x = np.mgrid[-1:1:256j, -1:1:256j]
    beam, disc = np.exp(-(x**2 + y**2) / 0.3), np.hypot(x, y) < 0.7
    plain = speckle(20)
    yield "fully developed", 1000 * plain, 1, 4, None
    yield "one frame", 1000 * speckle(1, 512), 1, 4, None
    yield "grain 2.5", speckle(20, grain=(2.5, 2.5)), 1, 2.5, None
    yield "grain 12", speckle(40, grain=(12, 12)), 1, 12, None
    yield "offset as large as the light", 500 * plain + 500, 1, 4, None
    yield "Gaussian beam, offset", 1000 * plain * beam + 200, 1, 4, None
    yield "the same, one frame", 1000 * plain[0] * beam + 200, 1, 4, None
    yield "sharp disc, offset", 1000 * plain * disc + 200, 1, 4, None
    yield "the same, one frame", 1000 * plain[0] * disc + 200, 1, 4, None
    moving = np.array([np.roll(beam, 5 * t - 50, 1) * (1 + t / 10) for t in range(20)])
    yield "moving, flickering beam, offset", 1000 * plain * moving + 200, 1, 4, None
    for photons in (200, 20):
        noisy = random.poisson(photons * plain) + random.normal(100, 2, plain.shape)
        yield f"{photons} photons, read noise, offset", noisy, 1, 4, None
    for order in (2, 4, 16):
        summed = 1000 * speckle(10, order=order)
        yield f"{order} patterns", summed, order**-0.5, 4, None
        yield f"{order} patterns, beam, offset", summed * beam + 300, order**-0.5, 4, None
        yield f"{order} patterns, offset", summed + 300, order**-0.5, 4, None
    for k in (2, 4, 8, 16):
        pixels = speckle(8, 1024).reshape(8, 1024 // k, k, -1, k).mean((2, 4))
        yield f"pixels {k / 4:g} grains wide", pixels, pixels.std() / pixels.mean(), None, None
    for steps in (10, 40):
        blurred = speckle(8 * steps, 128, memory=0.8).reshape(8, steps, 128, 128).mean(1)
        yield f"exposure of {steps} steps", blurred, blurred.std() / blurred.mean(), 4, None
    for life in (0.7, 5):
        flowing = speckle(400, 64, memory=np.exp(-0.5 / life))
        yield f"correlation time {life}", 1000 * flowing + 100, 1, 4, life
    still = speckle(1, 64, seed=1)
    for ratio in (0.3, 3):
        contrast = np.hypot(1, ratio) / (1 + ratio)
        name = f"correlation time 5, static speckle {ratio:g} times as bright"
        yield name, 1000 * (flowing + ratio * still), contrast, 4, 5
    bars = 1 + 0.6 * np.sign(np.sin(np.arange(256) / 3))
    yield "bars, offset", 1000 * plain * bars + 100, 1, 4, None
    yield "bars, correlation time 5", 1000 * flowing * bars[:64] + 100, 1, 4, 5


def main():
    rows = []
    for name, frames, contrast, grain, life in cases():
        found = scatterscope.measure_speckle(frames)
        rows.append(
            {
                "case": name,
                "contrast / theory": found.contrast / contrast,
                "gamma order / theory": found.gamma_order * contrast**2,
                "grain / theory": np.mean(found.grain_size) / (grain or np.nan),
                "decorrelation / theory": found.decorrelation_frames / (life or np.nan),
                "offset": found.offset,
                "findings": " ".join(f.code for f in found.findings if "decay" not in f.code),
            }
        )
    print_table(rows)


if __name__ == "__main__":
    main()
