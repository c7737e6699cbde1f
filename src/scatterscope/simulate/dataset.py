"""A data set of objects through diffusers, settled and checked but not yet simulated."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.errors import require_choice
from scatterscope.core.findings import Finding
from scatterscope.core.results import plain
from scatterscope.frames.opening import open_stack
from scatterscope.frames.stack import Source
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.objects import amplitudes, digits
from scatterscope.simulate.protocol import PRESETS, Bench
from scatterscope.simulate.settings import with_plan, with_settings

PRESET = "reduced"
#: The most pixels a side that the user's images keep by default. The grid grows with them.
OBJECT_PIXELS = 64


@dataclass(frozen=True, eq=False)
class DataSet:
    """`shots` has a row for each frame, whose `object` is a number among the uint8 `objects`."""

    bench: Bench
    objects: np.ndarray
    shots: pd.DataFrame
    settings: dict[str, Any]
    findings: tuple[Finding, ...]


def design(preset: str = PRESET, images: Source = None, **changes: Any) -> DataSet:
    """A preset, with `changes` to its bench, its camera or the arguments of `with_plan`."""
    require_choice("preset", preset, PRESETS)
    bench, protocol = PRESETS[preset]
    given = {name: value for name, value in changes.items() if value is not None}
    own = None if images is None else open_stack(images)
    if own is not None:
        given = {
            "objects": len(own),
            "object_pixels": min(max(own.shape[1:]), OBJECT_PIXELS),
        } | given
    planned = inspect.signature(with_plan).parameters.keys() & given.keys()
    protocol = with_plan(protocol, **{name: given.pop(name) for name in planned})
    bench, shots = with_settings(bench, given), protocol.shots()
    if isinstance(bench, DiffuserBench):
        bench.grids(shots)
    settings = {"preset": preset, "images": own and own.name, **plain(bench), **plain(protocol)}

    side, findings = bench.object_pixels, []
    if own is None:
        pictures, labels = digits(protocol.objects)
        shots["label"] = labels[shots["object"]]
        own = open_stack(pictures, frame_axis=0)
    elif max(own.shape[1:]) > side and changes.get("object_pixels") is None:
        message = (
            f"The {own.shape[1]}×{own.shape[2]} images of {own.name} were reduced to "
            f"{side}×{side}, as the manifest lists them. For finer detail raise --object-pixels."
        )
        findings.append(Finding("objects_reduced", message))
    objects = (255 * amplitudes(own, protocol.objects, (side, side))).round().astype(np.uint8)
    return DataSet(bench, objects, shots, settings, tuple(findings))
