"""Applying a model to a recording."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.digits import number
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.output import PathLike
from scatterscope.core.results import DETAIL, Result
from scatterscope.frames.loading import BACKGROUND, load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import READING, Region, parse_region, parse_sequence
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import Source
from scatterscope.learn.files import read_model
from scatterscope.locate.calibrated import KIND, CalibratedModel
from scatterscope.locate.model import Localiser
from scatterscope.locate.samples import as_samples
from scatterscope.locate.wording import listed

Model = Localiser | CalibratedModel
#: A region with a smaller share of confident rows than this does not hold the targets.
_BY_CHANCE = 0.1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Predictions(Result):
    """`table` has frame, the `parameters`, their σ and confident. The rest summarises it.

    With several `targets` it has a row for each in each frame. `unit` is that of x and y.
    """

    kind: ClassVar[str] = "predictions"
    title: ClassVar[str] = "Estimates"

    unit: str
    scale: str
    parameters: list[str]
    units: list[str | None]
    frames: int
    targets: int
    confident_frames: int
    mean_position: np.ndarray
    median_sigma: np.ndarray
    table: pd.DataFrame = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        names, sure = self.parameters, int(self.table["confident"].sum())
        rows = [("Frames", f"{self.frames:,}, of which {self.confident_frames:,} are confident")]
        if "target" in self.table:
            rows = [
                ("Frames", f"{self.frames:,}"),
                ("Targets", f"{self.targets:,} in {len(self.table):,} rows, {sure:,} confident"),
            ]
        if not sure:
            return [("Measured", "nothing with confidence."), *rows]
        good = self.table[self.table["confident"]]
        spans = [
            " to ".join(number(end, 3 * sigma) for end in (good[name].min(), good[name].max()))
            for name, sigma in zip(names, self.median_sigma, strict=True)
        ]
        typical = listed(names, self.median_sigma, self.units)
        rows.insert(0, ("Measured", f"{self.frames:,} frames, with a typical σ of {typical}."))
        rows.append(("Values found", listed(names, spans, self.units)))
        return rows + [("Scale", self.scale)] * (self.units[-2:] == [self.unit] * 2)


def load_localiser(path: PathLike, device: str = "auto") -> Model:
    """Either kind of model that `locate train` writes."""
    return (CalibratedModel if read_model(path).kind == KIND else Localiser).load(path, device)


def _stored_maps(model: Model) -> dict[str, np.ndarray]:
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


def _prepare(model: Model, source: Source, options: dict[str, Any]) -> PreparedFrames:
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
        if len(stack) == 1 and steps.frame_shape == (1, stack.shape[2]):
            frames = as_samples(stack, options)
            return model.patches.onto(frames) if model.patches else frames
    region = source.region if isinstance(source, PreparedFrames) else options.get("region")
    if region is None and stack.shape[1:] == steps.frame_shape:
        region = steps.region
    region = parse_region(stack.name, region, *stack.shape[1:])
    if isinstance(model, CalibratedModel) and model.finds_alike_in((region.height, region.width)):
        if not isinstance(source, PreparedFrames):
            frames = load_frames(stack, default_stream="moving", **{"bin": steps.bin} | options)  # type: ignore[arg-type]
        if frames.bin == steps.bin:
            return frames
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
    return model.patches.onto(frames) if model.patches else frames


def _table(
    model: Model, source: Source, options: dict[str, Any]
) -> tuple[PreparedFrames, pd.DataFrame, bool]:
    """The frames, their table, and whether their background is the model's own."""
    frames = _prepare(model, source, dict(options))
    stored = frames.describe().get("background_frames") == 1 and BACKGROUND not in options
    return frames, model.table(frames, frames.background is not None and not stored), stored


def _beyond_region(model: Model, frames: PreparedFrames) -> Region | None:
    """The whole frame, if the model's own region leaves some of it out and it can search that."""
    rows, columns = frames.stack.shape[1:]
    if isinstance(model, CalibratedModel) and frames.region == model.preparation.region:
        return Region(0, 0, columns, rows) if model.finds_alike_in((rows, columns)) else None
    return None


def _stored_region(model: Model, frames: PreparedFrames, whole: Region | None) -> list[Finding]:
    """What became of the region of training. `whole` is the one that could be searched instead."""
    message = f"The model was trained with --region {_typed(model.preparation.region)}"
    if frames.region == model.preparation.region:
        message += ", so only that part of the frames is measured."
        message += f" For all targets, give --region {_typed(whole)}." if whole else ""
    elif frames.stack.shape[1:] == model.preparation.frame_shape:
        message += ". Next to nothing there is confident, so the whole frames are measured."
    else:
        return []
    return [Finding("stored_region", message, "note")]


def _typed(region: Region) -> str:
    return ",".join(map(str, region))


def _other_targets(model: Model, table: pd.DataFrame) -> list[Finding]:
    if not isinstance(model, CalibratedModel) or model.targets < 2:
        return []
    if not (count := table["target"][table["target"] >= model.targets].nunique()):
        return []
    message = (
        f"The targets numbered from {model.targets} on ({count:,} in all) are not among the "
        f"{model.targets} that were calibrated. They are measured with the most typical one's "
        "response, and their σ includes how the calibrated ones differ from it."
    )
    return [Finding("other_targets", message, "note")]


def predict(model: Model, source: Source, options: dict[str, Any]) -> Predictions:
    """Measure every frame. `options` are frame options."""
    given = {name: value for name, value in options.items() if value is not None}
    frames, table, stored = _table(model, source, given)
    chosen = "region" in given or isinstance(source, PreparedFrames)
    whole, searched = None if chosen else _beyond_region(model, frames), False
    if whole is not None and (searched := table["confident"].mean() < _BY_CHANCE):
        wider = _table(model, source, given | {"region": whole})
        if wider[1]["confident"].sum() > table["confident"].sum():
            frames, table, stored = wider
    record, findings = frames.describe(), _other_targets(model, table)
    if not chosen and model.preparation.region[2:] != model.preparation.frame_shape[::-1]:
        findings += _stored_region(model, frames, None if searched else whole)
    position: dict[str, str | None] = dict.fromkeys("xy", model.scale.unit)
    columns = model.columns if isinstance(model, CalibratedModel) else position
    if (doubtful := int((~table["confident"]).sum())) > 0.01 * len(table):
        message = (
            f"{doubtful:,} of {len(table):,} rows are marked as not confident: the target is "
            "faint, absent, merged with another, outside the calibration or unlike it, or another "
            "value fits as well. Their values and σ may be far off, so filter on `confident`."
        )
        grave = doubtful > len(table) / 2
        findings.append(Finding("not_confident", message, "warning" if grave else "caution"))
    if table.empty:
        findings.append(
            Finding("no_target", f"No frame of {frames.name} shows the model's target.")
        )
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
        parameters=list(columns),
        units=list(columns.values()),
        frames=len(frames),
        targets=table["target"].nunique() if "target" in table else 1,
        confident_frames=int(table.groupby("frame")["confident"].all().sum()),
        mean_position=table[list(columns)].mean().to_numpy(),
        median_sigma=table[[f"sigma_{name}" for name in columns]].median().to_numpy(),
        table=table,
        findings=(*frames.findings, *findings),
        preparation=record,
        settings={"arch": model.arch, **vars(model.scale)},
    )
