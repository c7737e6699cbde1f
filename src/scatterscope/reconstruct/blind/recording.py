"""Objects for a whole recording: settle what its frames share, then recover each."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from scatterscope.core.errors import InputError, require_choice
from scatterscope.core.parallel import parallel_map
from scatterscope.core.progress import track
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.reconstruct.blind import coherent, images, memory
from scatterscope.reconstruct.blind.findings import findings_of
from scatterscope.reconstruct.blind.images import Recovery
from scatterscope.reconstruct.blind.result import GEOMETRIES, UNITS, BlindReconstruction
from scatterscope.reconstruct.blind.speckle import Speckle
from scatterscope.reconstruct.screened import Screened

SMALLEST_FRAME, LARGEST_FRAME, MOST_FRAMES = 64, 8192, 20_000
#: Frames that settle the geometry and the camera's transfer function, and that the report shows.
PILOTS = 8
#: A laser's speckle has a skewness of 2, or 1.4 in both polarisations. Incoherent light from N
#: cells has 2/√N. Between these limits, the memory geometry is tried first.
SKEWNESS = (0.8, 1.7)
#: Separate points fill less of their outline than this, and one grain fills all of it.
SEPARATE = 0.6
#: The least and the greatest side of the images.
SIDES = (128, 512)
EXAMPLE_PIXELS = 192
UNKNOWN = {"confidence": 0, "outcome": "", "upright": False, "width": np.nan, "height": np.nan}

Example = dict[str, np.ndarray]


def _frame(screened: Screened, place: int, device: torch.device) -> torch.Tensor | None:
    """The frame, or None if it is broken or uniform."""
    frame = torch.from_numpy(screened.read(place, place + 1)[0]).to(device)
    return frame if frame.max() > frame.min() else None


def _geometry(pilots: list[Speckle], skewness: float, seed: int) -> str:
    if not SKEWNESS[0] < skewness < SKEWNESS[1]:
        return "coherent" if skewness > SKEWNESS[0] else "memory"
    # No deconvolution makes a laser's speckle more skewed than it is, so it shows only its own
    # grain, however long that is. Incoherent light this skewed comes from a few separate points.
    found = (memory.recover(speckle, seed) for speckle in pilots[:3])
    points = any(each.believable and images.solidity(each.image) < SEPARATE for each in found)
    return "memory" if points else "coherent"


def _canvas(believed: list[Recovery]) -> tuple[float, int]:
    """The pixel and the side that hold the largest object, and lose no detail of the finest."""
    if not believed:
        return math.nan, SIDES[0]
    field = 1.3 * max(max(recovery.size) for recovery in believed)
    cells = field / min(min(recovery.cell) for recovery in believed)
    side = min(SIDES[1], max(SIDES[0], 64 * math.ceil(cells / 64)))
    return field / side, side


def _example(frame: torch.Tensor, recovery: Recovery) -> Example:
    top, left = (max(0, n - EXAMPLE_PIXELS) // 2 for n in frame.shape)
    piece = frame[top : top + EXAMPLE_PIXELS, left : left + EXAMPLE_PIXELS]
    field = max(n * cell for n, cell in zip(recovery.measured.shape, recovery.cell, strict=True))
    measured, fitted = (
        images.framed(image, recovery.cell, (field / 96,) * 2, (96, 96))
        for image in (recovery.measured, recovery.fitted)
    )
    panels = {"frame": piece, "autocorrelation": measured, "fit": fitted}
    return {name: panel.cpu().numpy().copy() for name, panel in panels.items()}


def _row(recovery: Recovery | str) -> dict[str, Any]:
    """A frame's part of the table, from its recovery or from why none was tried."""
    if isinstance(recovery, str):
        return {"confidence": 0.0, "outcome": recovery}
    if recovery.featureless:
        return {"confidence": 0.0, "outcome": "no_object"}
    if not recovery.believable:
        return {"confidence": recovery.confidence, "outcome": "not_recovered"}
    height, width = recovery.size
    row = {"confidence": recovery.confidence, "outcome": "recovered", "upright": recovery.upright}
    return row | {"width": width, "height": height}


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
    screened = Screened(frames)
    cropped = frames.region.width * frames.region.height < math.prod(frames.stack.shape[1:])
    usable = np.flatnonzero(~screened.broken)
    shown = np.unique(usable[np.linspace(0, len(usable) - 1, PILOTS).round().astype(int)]).tolist()
    with parallel_map(device) as each:
        lit = (frame for place in shown if (frame := _frame(screened, place, device)) is not None)
        pilots = [pilot for pilot in each(lambda frame: Speckle(frame), lit) if pilot.is_speckle]
        # Frames of noise alone have no skewness, and must not outvote the rest.
        skewness = float(np.quantile([pilot.skewness for pilot in pilots] or [0], 0.75))
        geometry = _geometry(pilots, skewness, seed) if geometry == "auto" else geometry
        transfer = None
        if geometry == "coherent":
            clear = [pilot for pilot in pilots if pilot.skewness >= skewness / 2]
            fits = each(lambda pilot: coherent.fit_transfer(pilot, seed), clear)
            transfer = coherent.shared_transfer(list(track(fits, "Fitting the camera", len(clear))))
            transfer = transfer.to(device)
        del pilots

        def work(item: tuple[int, torch.Tensor | None]) -> tuple[Recovery | str, Example | None]:
            place, frame = item
            if frame is None:
                return "left_out", None
            if not (speckle := Speckle(frame)).is_speckle:
                return "not_speckle", None
            if transfer is None:
                found = memory.recover(speckle, seed)
            else:
                found = coherent.recover(speckle, transfer, seed)
            example = _example(frame, found) if place in shown else None
            return replace(found, measured=frame.new_empty(0), fitted=frame.new_empty(0)), example

        results = each(work, ((n, _frame(screened, n, device)) for n in range(len(frames))))
        found, examples = zip(*track(results, "Recovering objects", len(frames)), strict=True)

    believed = {
        place: r for place, r in enumerate(found) if isinstance(r, Recovery) and r.believable
    }
    scale, side = _canvas(list(believed.values()))
    objects = np.zeros((len(found), side, side), np.float32)
    for place, r in believed.items():
        objects[place] = images.framed(r.image, r.cell, (scale, scale), (side, side)).cpu().numpy()
    rows = [{"frame": n, **UNKNOWN, **_row(r)} for n, r in zip(frames.index, found, strict=True)]
    table = pd.DataFrame(rows)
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
        examples={place: example for place, example in enumerate(examples) if example},
        findings=(*screened.findings, *findings_of(table, found, cropped)),
        preparation=frames.describe(),
        settings=settings,
        seed=seed,
    )
