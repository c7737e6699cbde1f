"""Named axes: the time, z, channel and position of each image, whichever format stored them."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.options import Select

TIME, Z, CHANNEL, POSITION = "time", "z", "channel", "position"
SYNONYMS = dict.fromkeys(("t", "frame", "frames"), TIME) | {"slice": Z, "depth": Z}
SYNONYMS |= dict.fromkeys(("c", "ch"), CHANNEL) | dict.fromkeys(("p", "pos", "xy"), POSITION)
#: The value of `--select` that takes an axis's images for a series in time.
ALL = "all"

MICROMETRES = {"nm": 1e-3, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "å": 1e-4}
MICROMETRES |= dict.fromkeys(("µm", "μm", "\\u00b5m", "micron", "micrometer"), 1.0)
MICROMETRES |= {"nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6}
SECONDS = {"ns": 1e-9, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
SECONDS |= dict.fromkeys(("us", "µs", "μs", "\\u00b5s", "usec", "microsecond"), 1e-6)
SECONDS |= {"nanosecond": 1e-9, "msec": 1e-3, "millisecond": 1e-3, "second": 1.0}
SECONDS |= {"minute": 60.0, "hr": 3600.0, "hour": 3600.0}


@dataclass(frozen=True, eq=False)
class Axis:
    """Each image's value along one axis: in `unit`, or else its number, which `names` may name.

    A `doubtful` axis may be a plain series in time: ImageJ calls any stack's images slices.
    """

    values: np.ndarray
    unit: str | None = None
    names: Sequence[str] = ()
    doubtful: bool = False

    def take(self, numbers: np.ndarray) -> "Axis":
        return dataclasses.replace(self, values=self.values[numbers])

    def varies(self) -> bool:
        return bool(np.ptp(self.values) > 0)

    def _name(self, value: float) -> str | None:
        named = self.unit is None and 0 <= value < len(self.names)
        return self.names[int(value)] if named else None

    def listing(self) -> str:
        """The distinct values, for a message."""
        distinct = np.unique(self.values).tolist()
        shown = distinct if len(distinct) <= 8 else [*distinct[:3], None, distinct[-1]]
        texts = [
            "..." if v is None else f"{v:.7g}" + (f" ({n})" if (n := self._name(v)) else "")
            for v in shown
        ]
        return ", ".join(texts) + {"um": " µm", "s": " s"}.get(self.unit or "", "")

    def matches(self, text: str) -> np.ndarray:
        """Which images have a name, a value, or one of the values START:STOP (without STOP)."""
        names = [name.lower() for name in self.names]
        # A typed value is rounded, but lies far nearer to its own plane than to the next.
        slack = 0.01 * np.diff(np.unique(self.values)).min(initial=1.0)
        try:
            if ":" not in text:
                return np.abs(self.values - float(text)) <= slack
            low, high = text.split(":")
            shifted = self.values + slack
            return (shifted >= float(low or "-inf")) & (shifted < float(high or "inf"))
        except ValueError:
            return self.values == (names.index(text.lower()) if text.lower() in names else np.nan)


Axes = dict[str, Axis]


def axis_name(name: str) -> str:
    return SYNONYMS.get(name.strip().lower(), name.strip().lower())


def converted(value: Any, unit: Any, factors: Mapping[str, float]) -> float | None:
    """A stored step in µm or in seconds. None where it is absent, zero or of unknown unit."""
    key = str(unit).lower()
    factor = factors.get(key) or factors.get(key.removesuffix("s"))
    try:
        step = float(value) * (factor or 0)
    except (TypeError, ValueError):
        return None
    return float(f"{step:.12g}") if step and math.isfinite(step) else None


def counted_axes(
    counts: Mapping[str, np.ndarray],
    *,
    frame_time: float | None = None,
    z_step: float | None = None,
    channels: Sequence[str] = (),
    positions: Sequence[str] = (),
) -> Axes:
    """Axes from each image's number along each, in the units that the file gives."""
    steps = {TIME: (frame_time, "s"), Z: (z_step, "um")}
    names = {CHANNEL: channels, POSITION: positions}
    axes = {}
    for name, numbers in counts.items():
        step, unit = steps.get(name, (None, None))
        values = np.asarray(numbers, float) * (step or 1) + 0.0
        axes[name] = Axis(values, unit if step else None, tuple(names.get(name, ())))
    return axes


def grid(names: Sequence[str], shape: Sequence[int]) -> dict[str, np.ndarray]:
    """Each image's numbers in a full grid, of which the last axis changes fastest."""
    return dict(zip(names, np.indices(shape).reshape(len(shape), math.prod(shape)), strict=True))


def incomplete(name: object, found: int, listed: int) -> tuple[Finding, ...]:
    """The finding for a recording that has fewer images than its metadata lists."""
    message = (
        f"{name} has {found:,} of the {listed:,} images that its metadata lists, and only those "
        "were read. Unless the recording was stopped early, a part is missing: copy all its files."
    )
    return (Finding("incomplete_recording", message),) * (found < listed)


def parse_select(select: Select | None) -> dict[str, list[str]]:
    """The wanted values of each axis, as text."""
    if isinstance(select, Mapping):
        select = [f"{name}={v}" for name, values in select.items() for v in np.ravel(values)]
    wanted: dict[str, list[str]] = {}
    for text in [select] if isinstance(select, str) else select or ():
        name = None
        for item in str(text).split(","):
            given, sign, value = item.rpartition("=")
            name = axis_name(given) if sign else name
            if not name or not value.strip():
                raise InputError(f"--select is {text!r}, but must be NAME=VALUE, as in z=1.5.")
            wanted.setdefault(name, []).append(value.strip())
    return wanted


def describe_axes(axes: Axes) -> str:
    return "; ".join(
        f"{name} {axis.listing()}"
        for name, axis in axes.items()
        if axis.varies() and not (name == CHANNEL and axis.doubtful)
    )


def selected(name: str, count: int, axes: Axes, wanted: Mapping[str, list[str]]) -> np.ndarray:
    """The numbers of the frames, out of `count`, that have the `wanted` values."""
    keep = np.ones(count, bool)
    for key, texts in wanted.items():
        if key == CHANNEL:
            raise InputError("--select is for time, z and position. Choose with --channel.")
        if key not in axes:
            has = describe_axes(axes) or "no named axes, so use --slice"
            raise InputError(f"{name}: has no axis {key!r} to --select from. It has {has}.")
        if ALL in texts:
            continue
        found = [axes[key].matches(text) for text in texts]
        for text, frames in zip(texts, found, strict=True):
            if not frames.any():
                raise InputError(
                    f"{name}: has no frame at {key}={text}. Its {key} is {axes[key].listing()}."
                )
        keep &= np.any(found, axis=0)
    if not keep.any():
        raise InputError(f"{name}: no frame has all the values of --select. Give fewer.")
    return np.flatnonzero(keep)


def refuse_mixture(name: str, axes: Axes, explained: Collection[str]) -> None:
    """Refuse frames that differ along an axis other than time and those `explained`."""
    for key, axis in axes.items():
        if key != TIME and key not in explained and axis.varies() and not axis.doubtful:
            raise InputError(
                f"{name}: its frames differ in {key} ({axis.listing()}), which would pass for a "
                f"change in time. Keep one with --select {key}={axis.values[0]:.7g}, or give "
                f"--select {key}={ALL} if they do form one series."
            )
