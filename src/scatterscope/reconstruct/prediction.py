"""Objects for a whole recording, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from scatterscope.core.findings import Finding
from scatterscope.core.output import PathLike
from scatterscope.core.progress import track
from scatterscope.core.results import DETAIL, Result
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.writers import write_stack
from scatterscope.reconstruct.model import CHECK_THE_BENCH, OUTSIDE, Reconstructor
from scatterscope.reconstruct.scores import expectation
from scatterscope.reconstruct.screened import Screened

#: Among at least so many frames, this share of unusual ones is no chance.
FEWEST_TO_JUDGE, MOST_UNUSUAL = 20, 0.25
#: Up to this share of ordinary frames can lie outside, as the limits come from a few hundred.
OUTSIDE_BY_CHANCE = 0.05


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Reconstruction(Result):
    """`objects` is None where they went to a file. `table` has each frame's confidence."""

    kind: ClassVar[str] = "reconstruction"
    title: ClassVar[str] = "Reconstructed objects"

    frames: int
    height: int
    width: int
    pixels: str
    confidence: np.ndarray
    outside_frames: np.ndarray
    table: pd.DataFrame = field(metadata=DETAIL)
    objects: np.ndarray | None = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        known = self.confidence[np.isfinite(self.confidence)]
        which = (
            "the object of 1 frame"
            if self.frames == 1
            else f"the objects of {self.frames:,} frames"
        )
        if not len(known):
            answer = f"{which}, with no confidence: nothing here is like the training"
        else:
            rest = self.frames - len(known)
            answer = f"{which}, {expectation(known)}" + f"; no confidence in {rest:,}" * bool(rest)
        images = f"{self.height}×{self.width} pixels, as {self.pixels}"
        return [("Reconstructed", answer), ("Images", images)]


def outside_finding(outside: np.ndarray, scored: bool = False) -> tuple[Finding, ...]:
    """Where the frames are `scored` against their objects, the scores show what it costs."""
    if not outside.any():
        return ()
    message = OUTSIDE.format(f"{outside.sum():,}", f"{outside.size:,}")
    if outside.mean() <= OUTSIDE_BY_CHANCE:
        text = " They get no confidence. So few do not show that the bench has changed."
        return (Finding("outside_training", message + text, "note"),)
    if scored:
        return (Finding("outside_training", message + " The scores include them.", "caution"),)
    return (Finding("outside_training", message + CHECK_THE_BENCH),)


def unusual_finding(unusual: np.ndarray) -> tuple[Finding, ...]:
    """A change of the optics can spoil every frame, and yet put none clearly outside."""
    if len(unusual) < FEWEST_TO_JUDGE or unusual.mean() <= MOST_UNUSUAL:
        return ()
    message = (
        f"{unusual.mean():.0%} of these frames are unusual for the model, against about 5% in "
        "training. Unless they all show one odd object, the optics have changed by more than it "
        "has learnt, and its confidence is too high. It needs pairs from the bench as it is now "
        "(`reconstruct train --from`)."
    )
    return (Finding("unusual_frames", message),)


def predict(
    model: Reconstructor,
    frames: PreparedFrames,
    out: PathLike | None,
    overwrite: bool,
    *,
    threshold: bool,
    refine: bool,
) -> Reconstruction:
    """Reconstruct `frames`, into `out` or into memory. A broken frame gets a black image."""
    screened = Screened(frames)
    confidence = np.empty(len(frames), np.float32)
    outside, unusual = np.empty((2, len(frames)), bool)
    shape, dtype = model.experience.object_shape, np.uint8 if threshold else np.float32
    size = min(8 * model.batch, frames.chunk_frames(), max(1, 2**24 // (shape[0] * shape[1])))
    blocked = "refinement" if not refine and "refinement" in model.paths else None

    def chunks() -> Iterator[np.ndarray]:
        starts = range(0, len(frames), size)
        for start in track(starts, "Reconstructing", len(starts)):
            rows = slice(start, start + size)
            prepared = torch.from_numpy(screened.read(rows.start, rows.stop))
            prediction = model.reconstruct(prepared, blocked)
            objects, confidence[rows], outside[rows], unusual[rows] = prediction
            yield (objects > 0.5).astype(dtype) if threshold else objects

    objects = None
    if out is None:
        objects = np.concatenate(list(chunks()))
    else:
        write_stack(out, chunks(), (len(frames), *shape), dtype, overwrite=overwrite)
    soft = "probabilities" if model.experience.binary else "grey levels from 0 to 1"
    return Reconstruction(
        frames=len(frames),
        height=shape[0],
        width=shape[1],
        pixels="0 or 1" if threshold else soft,
        confidence=confidence,
        outside_frames=frames.index[outside],
        table=pd.DataFrame(
            {
                "frame": frames.index,
                "confidence": confidence,
                "outside": outside,
                "unusual": unusual,
                "broken": screened.broken,
            }
        ),
        objects=objects,
        findings=(
            *screened.findings,
            *outside_finding(outside & ~screened.broken),
            *unusual_finding(unusual[~outside]),
        ),
        preparation=frames.describe(),
        settings={"arch": model.experience.arch, "threshold": threshold, "refine": refine},
    )
