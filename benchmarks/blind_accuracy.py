"""Score `reconstruct blind`, with no options, by registered_pcc.py.

    python benchmarks/blind_accuracy.py measured|simulated|sizes|unrecoverable [--gallery PNG]

"simulated" also runs hybrid input–output for the same CPU time. Times are CPU seconds a frame.
"""

import argparse
import time

import blind_data as data
import numpy as np
from common import print_table
from PIL import Image
from registered_pcc import registered_pcc
from scipy import fft, ndimage

import scatterscope as ss

SHOWN = []


def ours(frames, objects):
    """A row of the table. A frame that gets no picture scores 0."""
    start = time.process_time()
    result = ss.reconstruct_blind(np.stack(frames))
    seconds = (time.process_time() - start) / len(frames)
    SHOWN.extend(data.resized(image, 96) for image in result.objects)
    row = {"geometry": result.geometry, "recovered": f"{result.recovered.sum()}/{len(frames)}"}
    row |= {"upright": result.upright.sum(), "cpu": seconds}
    row["confidence"] = result.confidence[result.recovered].mean() if result.recovered.any() else 0
    if len(objects):
        scores = np.zeros(len(frames))
        if result.recovered.any():
            kept = np.flatnonzero(result.recovered)
            # Scoring takes a fifth of the time on half the pixels, which still hold every detail.
            halved = [data.resized(image, len(image) // 2) for image in result.objects[kept]]
            scores[kept] = registered_pcc(halved, [objects[n] for n in kept])
        row |= {"score": scores.mean(), "worst": scores.min()}
    return row


def modulus(frame, geometry, side):
    """The object's Fourier modulus on a grid of 2·side, as the usual recipes estimate it."""
    varying = frame / ndimage.gaussian_filter(frame, len(frame) / 12) - 1
    correlation = fft.fftshift(fft.irfft2(abs(fft.rfft2(varying - varying.mean())) ** 2))
    middle = len(frame) // 2
    lags = correlation[middle - side : middle + side, middle - side : middle + side].copy()
    lags[side, side] = 2 * lags[side, side + 1] - lags[side, side + 2]
    edge = np.minimum(1, 2.5 * np.hanning(2 * side + 1)[:-1])
    lags = fft.ifftshift(lags * np.outer(edge, edge))
    power = fft.rfft2(lags).real if geometry == "memory" else lags[:, : side + 1]
    return np.sqrt(power.clip(0)).astype(np.float32)


def hybrid_input_output(target, box, seconds, rng):
    """Fienup's algorithm inside the true object's `box`: the best start that time allows."""
    support = np.zeros((len(target), len(target)), bool)
    support[: box[0], : box[1]] = True
    end, best = time.process_time() + seconds, (np.inf, None)
    while time.process_time() < end:
        guess = rng.random(support.shape, np.float32) * support
        for feedback in [*np.linspace(1.5, 0.1, 400, dtype=np.float32), *[None] * 40]:
            modes = fft.rfft2(guess)
            fitted = fft.irfft2(modes * (target / (abs(modes) + 1e-12)))
            outside = 0 if feedback is None else guess - feedback * fitted
            guess = np.where(support & (fitted > 0), fitted, outside)
        best = min(best, (np.sum((abs(fft.rfft2(guess)) - target) ** 2), guess), key=lambda b: b[0])
    return best[1][: len(target) * 3 // 4, : len(target) * 3 // 4]


def peer(frames, objects, geometry, seconds):
    """Its score, given the geometry and each object's true extent, which ours must find."""
    side, width = {"coherent": (32, 0.4 * 64), "memory": (72, 62)}[geometry]
    images, rng = [], np.random.default_rng(0)
    for frame, shown in zip(frames, objects, strict=True):
        lit = [np.ptp(np.flatnonzero(shown.any(axis))) + 1 for axis in (1, 0)]
        box = [int(n / len(shown) * width) + 2 for n in lit]
        image = hybrid_input_output(modulus(frame, geometry, side), box, seconds, rng)
        images.append(ndimage.zoom(image, 1 + (geometry == "coherent"), order=1))
    return registered_pcc(images, objects).mean()


def measured():
    for name in ("diffusers", "digits"):
        yield {"frames": name, **ours(*data.measured(name))}
    # These differ in size, so each is a run of its own. Look at them with --gallery.
    for frame in data.measured("shapes")[0]:
        yield {"frames": "shapes", **ours([frame], [])}


def simulated():
    for geometry in ("coherent", "memory"):
        for kind in data.KINDS:
            frames, objects = data.simulated(geometry, kind, 6)
            row = {"objects": kind, **ours(frames, objects)}
            row["hio"] = peer(frames, objects, geometry, row["cpu"])
            yield row | {"error_ratio": (1 - row["score"]) / (1 - row["hio"])}


def sizes():
    for cells, pixels in ((10, 512), (50, 1200), (100, 2200)):
        for kind in data.KINDS:
            bench = {"cells": cells, "pixels": pixels, "grain": 2.2, "reach": 3, "electrons": 5e4}
            yield {"objects": kind, "cells": cells, "pixels": pixels} | ours(
                *data.simulated("memory", kind, 2, **bench)
            )


def unrecoverable():
    """None of these should get a picture."""
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.ogrid[-1:1:256j, -1:1:256j])
    textures = [ndimage.gaussian_filter(rng.normal(size=(256, 256)), s) > 0 for s in (1, 2, 4)]
    cases = {
        "noise": [rng.poisson(100, (512, 512)) for _ in range(3)],
        "bare beams": [
            data.coherent(np.float32(beam), rng)
            for beam in (radius < 1, np.exp(-5 * radius**2), radius > -1)
        ],
        "textures, laser": [data.coherent(np.float32(image), rng) for image in textures],
        "textures, incoherent": [data.memory(np.float32(image), rng, 80) for image in textures],
        "beyond the memory effect": data.simulated("memory", "letters", 3, cells=50, reach=0.15)[0],
    }
    for name, frames in cases.items():
        yield {"frames": name, **ours(frames, [])}


if __name__ == "__main__":
    parts = {part.__name__: part for part in (measured, simulated, sizes, unrecoverable)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--gallery", help="Write every answer to this PNG file.")
    arguments = parser.parse_args()
    print_table(list(parts[arguments.part]()))
    if arguments.gallery:
        tiles = np.pad(SHOWN, [(0, -len(SHOWN) % 12), (0, 0), (0, 0)]).reshape(-1, 12, 96, 96)
        Image.fromarray(np.uint8(255 * np.vstack([np.hstack(row) for row in tiles]))).save(
            arguments.gallery
        )
