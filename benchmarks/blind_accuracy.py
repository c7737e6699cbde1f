"""Score `reconstruct blind`, with no options, by registered_pcc.py.

    python benchmarks/blind_accuracy.py PART [--gallery PNG]

PART is measured, simulated, sizes, fine, bold or unrecoverable.

"simulated" and "measured" also run hybrid input–output. Times are CPU seconds a frame.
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


def ours(frames, objects, sizes=None):
    """A row of the table. A frame that gets no picture scores 0. `sizes` gets the objects'."""
    start = time.process_time()
    result = ss.reconstruct_blind(np.stack(frames))
    seconds = (time.process_time() - start) / len(frames)
    SHOWN.extend(data.resized(image, 96) for image in result.objects)
    if sizes is not None:
        sizes.extend(result.table[["height", "width"]].to_numpy())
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


def peer(frames, objects, geometry, seconds, side, boxes):
    """Its score, given the geometry and each object's extent in cells, which ours must find."""
    images, rng = [], np.random.default_rng(0)
    for frame, box in zip(frames, boxes, strict=False):
        image = hybrid_input_output(modulus(frame, geometry, side), np.intp(box) + 2, seconds, rng)
        image = ndimage.zoom(image, 1 + (geometry == "coherent"), order=1)
        images.append(data.resized(image, min(len(image), 108)))
    return registered_pcc(images, objects[: len(images)]).mean()


def measured():
    """The peer gets 3 s for each of up to six frames, and the extents that we found."""
    for name in ("diffusers", "digits"):
        (frames, objects), sizes = data.measured(name), []
        row = {"frames": name, **ours(frames, objects, sizes)}
        laser, sizes = row["geometry"] == "coherent", np.array(sizes[:6])
        side, boxes = (32, 64 * sizes) if laser else (8 * int(sizes.max() / 7 + 1), sizes)
        yield row | {"hio": peer(frames, objects, row["geometry"], 3, side, boxes)}
    # These differ in size, so each is a run of its own. Look at them with --gallery.
    for frame in data.measured("shapes")[0]:
        yield {"frames": "shapes", **ours([frame], [])}


def simulated():
    for geometry in ("coherent", "memory"):
        for kind in data.KINDS:
            frames, objects = data.simulated(geometry, kind, 6)
            row = {"objects": kind, **ours(frames, objects)}
            side, width = {"coherent": (32, 0.4 * 64), "memory": (72, 62)}[geometry]
            lit = [[np.ptp(np.flatnonzero(o.any(axis))) + 1 for axis in (1, 0)] for o in objects]
            boxes = np.array(lit) / len(objects[0]) * width
            row["hio"] = peer(frames, objects, geometry, row["cpu"], side, boxes)
            yield row | {"error_ratio": (1 - row["score"]) / (1 - row["hio"])}


def sizes():
    for cells, pixels in ((10, 512), (50, 1200), (100, 2200)):
        for kind in data.KINDS:
            bench = {"cells": cells, "pixels": pixels, "grain": 2.2, "reach": 3, "electrons": 5e4}
            yield {"objects": kind, "cells": cells, "pixels": pixels} | ours(
                *data.simulated("memory", kind, 2, **bench)
            )


def alone(name, frame, shown, size):
    """A row for one frame, whose object is `size` wide. The scale is known, and is not fitted."""
    start = time.process_time()
    result = ss.reconstruct_blind(frame)
    row = {"object": name, "confidence": result.confidence[0], "cpu": time.process_time() - start}
    SHOWN.append(data.resized(result.objects[0], 96))
    turns = (shown, shown[::-1, ::-1]) if result.recovered[0] else ()
    scores = [data.score(result.objects[0], turn, size / result.scale) for turn in turns]
    return row | {"score": max(scores, default=np.nan)}


def fine():
    """In laser light, objects with detail at or beyond what the frame resolves."""
    rng = np.random.default_rng(5)
    objects = {word: data.text(word) for word in ("MIRROR", "photon", "1905", "wavefront", "Ag")}
    sizes = ((3, 6), (4, 9), (5, 6), (5, 11), (6, 8))
    objects |= {f"{n} corners, {width} wide": data.outline(n, width, rng) for n, width in sizes}
    for name, shown in objects.items():
        yield alone(name, data.coherent(shown, rng, 384, 0.3), shown, 0.3)


def bold():
    """Nearly filled letters in laser light, and large bold ones in incoherent light."""
    rng = np.random.default_rng(5)
    for letter in "B8eQ":
        shown = data.text(letter, True, 6)
        yield alone(f"{letter}, laser", data.coherent(shown, rng), shown, 0.4)
    for cells, pixels, letters in ((50, 1200, "GPk"), (100, 2200, "BF4")):
        for letter in letters:
            shown = data.text(letter, True)
            frame = data.memory(shown, rng, cells, pixels, 2.2, 3, 5e4)
            yield alone(f"{letter}, {cells} grains", frame, shown, 2.2 * cells)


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
    parts = {
        part.__name__: part for part in (measured, simulated, sizes, fine, bold, unrecoverable)
    }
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
