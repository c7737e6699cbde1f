"""Objects for a whole recording: settle what its frames share, then recover each."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.parallel import parallel_map
from scatterscope.core.progress import track
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.reconstruct.blind import coherent, images, memory
from scatterscope.reconstruct.blind.images import Recovery
from scatterscope.reconstruct.blind.result import (
    GEOMETRIES,
    UNITS,
    BlindReconstruction,
    findings_of,
)
from scatterscope.reconstruct.blind.speckle import Speckle

SMALLEST_FRAME, LARGEST_FRAME, MOST_FRAMES = 64, 8192, 20_000
#: Frames that settle the geometry and the camera's transfer function, and that the report shows.
PILOTS = 8
#: A laser's speckle has a skewness of 2, or 1.4 in both polarisations. Incoherent light from N
#: cells has 2/√N. Between these limits, the memory geometry is tried first.
SKEWNESS = (0.8, 1.7)
#: The least and the greatest side of the images.
SIDES = (128, 512)
EXAMPLE_PIXELS = 192


def _read(
    frames: PreparedFrames, places: Iterable[int], device: torch.device
) -> Iterator[torch.Tensor]:
    return (torch.from_numpy(frames.read(n, n + 1)[0]).to(device) for n in places)


def _geometry(pilots: list[Speckle], skewness: float, seed: int) -> str:
    if not SKEWNESS[0] < skewness < SKEWNESS[1]:
        return "coherent" if skewness > SKEWNESS[0] else "memory"
    # No deconvolution makes a laser's speckle more skewed than it is, so it shows only a point.
    found = any(memory.recover(speckle, seed).believable for speckle in pilots[:3])
    return "memory" if found else "coherent"


def _nothing() -> Recovery:
    black = torch.zeros(4, 4)
    return Recovery(black, (1.0, 1.0), 0.0, True, False, black, black)


def _canvas(believed: list[Recovery]) -> tuple[float, int]:
    """The pixel and the side that hold the largest object, and lose no detail of the finest."""
    if not believed:
        return math.nan, SIDES[0]
    field = 1.3 * max(max(recovery.size) for recovery in believed)
    cells = field / min(min(recovery.cell) for recovery in believed)
    side = min(SIDES[1], max(SIDES[0], 64 * math.ceil(cells / 64)))
    return field / side, side


def _example(frame: torch.Tensor, recovery: Recovery) -> dict[str, np.ndarray]:
    top, left = (max(0, n - EXAMPLE_PIXELS) // 2 for n in frame.shape)
    piece = frame[top : top + EXAMPLE_PIXELS, left : left + EXAMPLE_PIXELS]
    field = max(n * cell for n, cell in zip(recovery.measured.shape, recovery.cell, strict=True))
    measured, fitted = (
        images.framed(image, recovery.cell, (field / 96,) * 2, (96, 96))
        for image in (recovery.measured, recovery.fitted)
    )
    panels = {"frame": piece, "autocorrelation": measured, "fit": fitted}
    return {name: panel.cpu().numpy().copy() for name, panel in panels.items()}


def _outcome(recovery: Recovery) -> str:
    if recovery.believable:
        return "recovered"
    return "no_object" if recovery.featureless else "not_recovered"


def _check(frames: PreparedFrames, geometry: str) -> None:
    require_choice("--geometry", geometry, ["auto", *GEOMETRIES])
    count, *sides = frames.shape
    if min(sides) < SMALLEST_FRAME or max(sides) > LARGEST_FRAME:
        raise InputError(
            "{}: its frames are {}×{}, but blind reconstruction takes from {} to {:,} pixels a "
            "side. Change --region or --bin.".format(
                frames.name, *sides, SMALLEST_FRAME, LARGEST_FRAME
            )
        )
    if count > MOST_FRAMES:
        raise InputError(
            f"{frames.name}: has {count:,} frames, but one run takes {MOST_FRAMES:,}, at about a "
            "second each. Choose some with --slice."
        )


def recover(
    frames: PreparedFrames, geometry: str, seed: int, device: torch.device
) -> BlindReconstruction:
    """Each frame may show another object, through another diffuser, on the same bench."""
    _check(frames, geometry)
    settings = {"geometry": geometry}
    shown = np.unique(np.linspace(0, len(frames) - 1, PILOTS).round().astype(int)).tolist()
    with parallel_map(device) as each:
        lit = (frame for frame in _read(frames, shown, device) if frame.max() > frame.min())
        pilots = list(each(lambda frame: Speckle(frame), lit))
        # Frames of noise alone have no skewness, and must not outvote the rest.
        skewness = float(np.quantile([pilot.skewness for pilot in pilots] or [0], 0.75))
        geometry = _geometry(pilots, skewness, seed) if geometry == "auto" else geometry
        transfer = None
        if geometry == "coherent":
            pilots = [pilot for pilot in pilots if pilot.skewness >= min(0.5, skewness / 2)]
            fits = each(lambda pilot: coherent.fit_transfer(pilot, seed), pilots)
            transfer = coherent.shared_transfer(
                list(track(fits, "Fitting the camera", len(pilots)))
            )
        del pilots

        def work(item: tuple[int, torch.Tensor]) -> tuple[Recovery, dict[str, np.ndarray]]:
            place, frame = item
            if frame.max() == frame.min():
                found = _nothing()
            elif transfer is None:
                found = memory.recover(Speckle(frame), seed)
            else:
                found = coherent.recover(Speckle(frame), transfer.to(device), seed)
            example = _example(frame, found) if place in shown else {}
            return replace(found, measured=frame.new_empty(0), fitted=frame.new_empty(0)), example

        results = each(work, enumerate(_read(frames, range(len(frames)), device)))
        found, examples = zip(*track(results, "Recovering objects", len(frames)), strict=True)

    scale, side = _canvas([recovery for recovery in found if recovery.believable])
    objects = np.zeros((len(found), side, side), np.float32)
    sizes = np.full((len(found), 2), np.nan)
    for place, recovery in enumerate(found):
        if recovery.believable:
            image = images.framed(recovery.image, recovery.cell, (scale, scale), (side, side))
            objects[place], sizes[place] = image.cpu().numpy(), recovery.size
    table = pd.DataFrame(
        {
            "frame": frames.index,
            "confidence": [0.0 if r.featureless else r.confidence for r in found],
            "outcome": [_outcome(r) for r in found],
            "upright": [r.believable and r.upright for r in found],
            "width": sizes[:, 1],
            "height": sizes[:, 0],
        }
    )
    return BlindReconstruction(
        frames=len(frames),
        height=side,
        width=side,
        geometry=geometry,
        skewness=skewness,
        scale=scale,
        scale_unit=UNITS[geometry],
        transfer=None if transfer is None else transfer.tolist(),
        confidence=table["confidence"].to_numpy(),
        recovered=(table["outcome"] == "recovered").to_numpy(),
        upright=table["upright"].to_numpy(),
        table=table,
        objects=objects,
        examples={place: examples[place] for place in shown},
        findings=(*frames.findings, *findings_of(table, geometry)),
        preparation=frames.describe(),
        settings=settings,
        seed=seed,
    )
