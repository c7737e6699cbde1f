"""Applying a localiser to a recording."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result
from scatterscope.frames.loading import BACKGROUND, load_frames
from scatterscope.frames.options import READING, parse_sequence
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import Source, open_stack
from scatterscope.locate.model import Localiser


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Predictions(Result):
    """`table` has frame, x, y, sigma_x, sigma_y and confident. The rest summarises it."""

    kind: ClassVar[str] = "predictions"
    title: ClassVar[str] = "Positions"

    unit: str
    scale: str
    frames: int
    confident_frames: int
    mean_position: np.ndarray
    median_sigma: np.ndarray
    table: pd.DataFrame = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        pair = "x {:.3g}, y {:.3g} {}".format
        return [
            ("Frames", f"{self.frames:,}, of which {self.confident_frames:,} are confident"),
            ("Mean position", pair(*self.mean_position, self.unit)),
            ("Median σ", pair(*self.median_sigma, self.unit)),
            ("Scale", self.scale),
        ]


def _stored_maps(model: Localiser) -> dict[str, np.ndarray]:
    """The model's flat field and background, as one camera frame each."""
    steps = model.preparation
    maps: dict[str, np.ndarray] = {}
    inside = (0, steps.region.rows, steps.region.columns)
    for name, stored in steps.arrays().items():
        maps[name] = np.ones((1, *steps.frame_shape), np.float32)
        maps[name][inside] = stored
    if (gain := maps.pop("gain", None)) is not None:
        # The background was stored with the gain applied, and will get it again.
        maps = {name: image / gain for name, image in maps.items()} | {"flat": 1 / gain}
    return maps


def _prepare(model: Localiser, source: Source, options: dict[str, Any]) -> PreparedFrames:
    """The frames under the model's own preparation, with any newer background."""
    steps = model.preparation
    if isinstance(source, PreparedFrames):
        frames = load_frames(source, **options)
        stack = frames.stack
    else:
        if "channel" in model.training_frames:
            options.setdefault("channel", model.training_frames["channel"])
        reading = {key: options.get(key) for key in READING}
        stack = open_stack(source, **reading)
    if stack.shape[1:] != steps.frame_shape:
        raise InputError(
            "{}: the frames are {}×{} pixels, but the model was trained on {}×{}. Give whole, "
            "unbinned frames from the same camera region, or train on frames of this size.".format(
                stack.name, *stack.shape[1:], *steps.frame_shape
            )
        )
    if not isinstance(source, PreparedFrames):
        stored = _stored_maps(model)
        if "sequence" in options and BACKGROUND in parse_sequence(options["sequence"]):
            stored.pop(BACKGROUND, None)
        defaults: dict[str, Any] = {"region": steps.region, "bin": steps.bin, **stored}
        frames = load_frames(stack, default_stream="moving", **defaults | options)
    if (frames.region, frames.bin) != (steps.region, steps.bin):
        raise InputError(
            f"{stack.name}: the model was trained with --bin {steps.bin} on {steps.region}, and "
            "applies those itself. Drop --bin and --region."
        )
    if (frames.background is None) != (steps.background is None):
        trained = "without" if steps.background is None else "with"
        raise InputError(
            f"{stack.name}: the model was trained {trained} a background, so its frames must come "
            f"{trained} one. Prepare them alike, or train again."
        )
    return frames


def predict(model: Localiser, source: Source, options: dict[str, Any]) -> Predictions:
    """Locate the target in every frame. `options` are frame options."""
    given = {name: value for name, value in options.items() if value is not None}
    frames = _prepare(model, source, given)
    table, findings = model.table(frames), []
    if (doubtful := int((~table["confident"]).sum())) > 0.01 * len(table):
        message = (
            f"{doubtful:,} of {len(table):,} frames are marked as not confident: the target is "
            "faint, absent or out of range, or is lit otherwise than in training. Their positions "
            "and σ may be far off. If they are many, train on frames taken like these."
        )
        findings.append(Finding("not_confident", message))
    record = frames.describe()
    stored = record.get("background_frames") == 1 and BACKGROUND not in given
    if stored:
        record["background"] = "the model's own"
    if stored and model.training_frames["background_method"] == "savgol":
        message = (
            "The model's mean background was subtracted, although training followed the background "
            "over time. If it has changed since, positions are biased: give --sequence or "
            "--background."
        )
        findings.append(Finding("stored_background", message))
    return Predictions(
        unit=model.scale.unit,
        scale=str(model.scale),
        frames=len(table),
        confident_frames=len(table) - doubtful,
        mean_position=table[["x", "y"]].mean().to_numpy(),
        median_sigma=table[["sigma_x", "sigma_y"]].median().to_numpy(),
        table=table,
        findings=(*frames.findings, *findings),
        preparation=record,
        settings={"arch": model.arch, **vars(model.scale)},
    )
