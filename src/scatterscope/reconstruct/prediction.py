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
from scatterscope.reconstruct.model import BATCH, OUTSIDE, Reconstructor
from scatterscope.reconstruct.screened import Screened

#: Among at least so many frames, this share of unusual ones is no chance.
FEWEST_TO_JUDGE, MOST_UNUSUAL = 20, 0.25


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
        rows = [("Objects", f"{self.frames:,} of {self.height}×{self.width}, as {self.pixels}")]
        if len(known := self.confidence[np.isfinite(self.confidence)]):
            text = f"median {np.median(known):.2f}, lowest {known.min():.2f} (the expected PCC)"
            rows.append(("Confidence", text))
        return rows


def outside_finding(outside: np.ndarray) -> tuple[Finding, ...]:
    message = OUTSIDE.format(f"{outside.sum():,}", f"{outside.size:,}")
    return (Finding("outside_training", message),) * bool(outside.any())


def _unusual_finding(unusual: np.ndarray) -> tuple[Finding, ...]:
    """A change of the optics can spoil every frame, and yet put none clearly outside."""
    if len(unusual) < FEWEST_TO_JUDGE or unusual.mean() <= MOST_UNUSUAL:
        return ()
    message = (
        f"{unusual.mean():.0%} of these frames are unusual for the model, against about 5% in "
        "training. Unless they all show one odd object, the optics have changed by more than it "
        "has learnt, and its confidence is too high. Refresh it with `reconstruct train --from`."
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
    size = min(8 * BATCH, frames.chunk_frames(), max(1, 2**24 // (shape[0] * shape[1])))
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
            *_unusual_finding(unusual[~outside]),
        ),
        preparation=frames.describe(),
        settings={"arch": model.experience.arch, "threshold": threshold, "refine": refine},
    )
