"""The user's frames with labels of any parameter, such as a scan of depth or of wavelength."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from scatterscope.core.errors import InputError
from scatterscope.frames.loading import load_frames
from scatterscope.frames.opening import open_stack
from scatterscope.frames.options import READING, parse_slice
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.series import label_units
from scatterscope.frames.tables import read_labels
from scatterscope.study.job import Inputs, contents, fingerprint
from scatterscope.study.recordings import Data, Source, require_frames
from scatterscope.study.sections import blaming, read
from scatterscope.study.spec import Run, Table


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """Frames or a (sample, feature) array, and the `labels` of each, without a frame column."""

    frames: Any
    labels: pd.DataFrame

    def only(self, kept: np.ndarray) -> "Scan":
        """Those for which `kept` is true."""
        prepared = isinstance(self.frames, PreparedFrames)
        frames = self.frames.only(kept) if prepared else self.frames[kept]
        return Scan(frames, self.labels[kept].reset_index(drop=True))

    def spread(self, count: int | None) -> "Scan":
        """So many frames from all over the scan, so that the labels keep their range."""
        if count is None:
            return self
        require_frames(count, len(self.labels))
        chosen = np.linspace(0, len(self.labels) - 1, count).round()
        return self.only(np.isin(np.arange(len(self.labels)), chosen))


def open_scan(source: Table) -> Scan:
    options, names = source["options"], source["parameters"]
    stack = open_stack(source["frames"], **{key: options.get(key) for key in READING})
    if len(stack) > 1:
        frames = load_frames(source["frames"], default_stream="moving", **options)
        return Scan(frames, pd.DataFrame(read_labels(source["labels"], names, frames), None, names))
    if wrong := sorted(options.keys() - {"variable", "slice"}):
        raise InputError(f"{stack.name}: is a (sample, feature) array, so drop data.{wrong[0]}.")
    samples = stack.read(0, 1)[0]
    labels = read_labels(source["labels"], names, np.arange(len(samples)))
    kept = np.isin(
        np.arange(len(samples)), parse_slice(stack.name, options.get("slice"), len(samples))
    )
    return Scan(samples, pd.DataFrame(labels, None, names)).only(kept)


def listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def is_scan(run: Run) -> bool:
    return "parameter" in (run.data or {})


def _survey(source: Table) -> tuple[str, list[float], list[str | None], int]:
    """The hash of a scan, its labels' medians, their units in the file, and its length."""
    scan = open_scan(source)
    parts = contents(scan.frames) if isinstance(scan.frames, PreparedFrames) else [scan.frames]
    stored = [] if source["labels"] else list(label_units(scan.frames, source["parameters"]))
    seen = fingerprint([scan.labels.to_numpy()]) + fingerprint(parts)
    return seen, scan.labels.median().tolist(), stored, len(scan.labels)


def scan_source(run: Run, inputs: Inputs) -> tuple[Source, list[float]]:
    """The scan and any second one to test on, and the labels at which to take the bound.

    Those are the first run's medians for all runs, as bounds at different places do not compare.
    """
    data = read(Data, run.data, "data")
    for name in {"pixel_size", "magnification", "test_stream"} & data.model_fields_set:
        hint = (
            "Name the stream in data.stream" if "stream" in name else "Name the unit in data.unit"
        )
        raise InputError(f"data.{name} is for positions, not for data.parameter. {hint}.")
    names, units = listed(data.parameter), listed(data.unit)
    if not names or len(set(names)) < len(names):
        raise InputError("data.parameter must name at least one column, and none twice.")
    if len(units) not in (0, 1, len(names)):
        raise InputError(f"data.unit: give one for all of {', '.join(names)}, or one for each.")
    if bool(data.test_labels) != bool(data.test_frames and data.labels):
        raise InputError("data.test_frames and data.test_labels go together. Give both.")
    scan: Table = {
        "frames": inputs.path(data.frames),
        "labels": data.labels and inputs.path(data.labels),
        "options": inputs.options(data),
        "parameters": names,
    }
    with blaming("data"):
        seen, medians, stored, count = inputs.once(scan, lambda: _survey(scan))
        require_frames(data.frames_used or 0, count)
    units = units * (len(names) // len(units)) if units else stored or [None] * len(names)
    test: Table | None = None
    if data.test_frames:
        other = scan | {
            "frames": inputs.path(data.test_frames),
            "labels": data.test_labels and inputs.path(data.test_labels),
            "options": {name: value for name, value in scan["options"].items() if name != "slice"},
        }
        with blaming("data.test_frames"):
            test = other | {"contents": inputs.once(other, lambda: _survey(other))[0]}
    known = {"contents": seen, "frames_used": data.frames_used, "whole_scene": data.whole_scene}
    known["units"] = [unit or "label units" for unit in units]
    return Source({}, scan | known, test), inputs.once(["at", names], lambda: medians)
