"""Frames of a target for a study: simulated on the bench, or the user's."""

import dataclasses
from pathlib import Path

import numpy as np
from pydantic import Field

from scatterscope.core.errors import InputError
from scatterscope.core.units import Scale
from scatterscope.frames.loading import load_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.stack import MAX_FRAMES
from scatterscope.frames.tables import read_labels
from scatterscope.frames.writers import write_stack
from scatterscope.simulate.acquisition import GRID_STEP, SEQUENCE, label_table, stacks
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.objects import target_image
from scatterscope.simulate.settings import with_settings
from scatterscope.simulate.target import TargetBench
from scatterscope.study.job import (
    Inputs,
    Options,
    contents,
    fingerprint,
)
from scatterscope.study.sections import Section, blaming, read, with_fields_of
from scatterscope.study.spec import Run, Table
from scatterscope.study.store import Row, Task


class _Bench(Section):
    frames: int = Field(10_000, ge=250, le=MAX_FRAMES // len(SEQUENCE))
    bin: int = Field(4, ge=1, le=64)
    remove_background: bool = True
    grid_step: float = GRID_STEP
    target: str = "square"


class Data(Options):  # type: ignore[misc, valid-type]
    frames: str
    test_frames: str | None = None
    test_stream: str | None = None
    labels: str | None = None
    test_labels: str | None = None
    parameter: str | list[str] | None = None
    unit: str | list[str] | None = None
    frames_used: int | None = Field(None, ge=1)
    pixel_size: float | None = None
    magnification: float = 1.0
    whole_scene: bool = False


Bench = with_fields_of(_Bench, TargetBench, Camera)


@dataclasses.dataclass(frozen=True)
class Source:
    """How to open the frames at rest and the labelled ones. Paths are relative to a simulation.

    `pixels` is the number of the camera's pixels in one of the stored frames', along each side.
    """

    needs: dict[str, Task]
    static: Table
    moving: Table | None
    pixels: int = 1

    @property
    def unit(self) -> str:
        if "units" in self.static:
            return ", ".join(dict.fromkeys(self.static["units"]))
        return Scale(**self.static["scale"]).unit


def _bench(settings: Table) -> TargetBench:
    return with_settings(TargetBench(), settings | {"target": target_image(settings["target"])})


def simulation(values: Table, key: str, seed: int, inputs: Inputs) -> Source:
    table = read(Bench, values, key)
    given = table.given(*_Bench.model_fields) | {"target": table.target}
    if Path(table.target).suffix:
        given["target"] = inputs.path(table.target)
    # Frames are stored half binned: small, and still with the phases that give exact shifts.
    stored = table.bin // 2 if table.bin % 2 == 0 else 1
    with blaming(key, [*given, *_Bench.model_fields]):
        bench = _bench(given)
        bench.stream(
            stacks("moving", 25, None, table.grid_step / bench.pitch)["moving"],
            bin=table.bin,
            device="cpu",
        )
    # Defaults are spelt out, so that the same bench has the same key however it was asked for.
    given |= {"thickness": bench.thickness, "target_size": bench.width}
    image = None if isinstance(bench.target, str) else fingerprint([bench.target])
    settings = {
        "bench": given,
        "image": image,
        "frames": table.frames,
        "grid_step": table.grid_step,
    }
    task = Task(target_frames, settings | {"bin": stored, "seed": seed, "device": inputs.device})
    order = [
        name if table.remove_background or name != "background" else "unused" for name in SEQUENCE
    ]
    scale = {"pixel_size": bench.pixel_size * stored, "magnification": bench.magnification}
    options = {"sequence": order, "bin": table.bin // stored}
    common = {"frames": "frames.npy", "scale": scale, "whole_scene": False}
    return Source(
        {"simulated": task},
        common | {"options": options | {"stream": "static"}},
        common | {"options": options | {"stream": "moving"}, "labels": "labels.csv"},
        stored,
    )


def require_frames(wanted: int, count: int) -> None:
    if wanted > count:
        raise InputError(f"data.frames_used is {wanted:,}, but there are {count:,} frames to use.")


def _survey(frames: PreparedFrames) -> tuple[str, int]:
    return fingerprint(contents(frames)), len(frames)


def _own(values: Table, inputs: Inputs) -> Source:
    data = read(Data, values, "data")
    for name in {"parameter", "unit", "test_labels"} & data.model_fields_set:
        raise InputError(f"data.{name} is for bound or locate on a scan with data.parameter.")
    options = inputs.options(data)
    with blaming("data", ["pixel_size", "magnification"]):
        scale = dataclasses.asdict(Scale(data.pixel_size, data.magnification))
    static: Table = {
        "frames": inputs.path(data.frames),
        "options": options,
        "scale": scale,
        "whole_scene": data.whole_scene,
    }
    with blaming("data.frames"):
        seen, count = inputs.once(static, lambda: _survey(open_frames(static, None)))
        require_frames(data.frames_used or 0, count)
    known = static | {"contents": seen, "frames_used": data.frames_used}
    if data.labels is None:
        return Source({}, known, None)
    if data.test_frames is None and "sequence" not in options:
        raise InputError("data.labels needs the frames that it labels. Add data.test_frames.")
    stream = {"stream": data.test_stream or "moving"} if "sequence" in options else {}
    moving: Table = static | {
        "frames": inputs.path(data.test_frames or data.frames),
        "options": {name: value for name, value in options.items() if name != "slice"} | stream,
        "labels": inputs.path(data.labels),
    }

    def look() -> str:
        frames = open_frames(moving, None)
        return fingerprint([read_labels(moving["labels"], ["x", "y"], frames)]) + fingerprint(
            contents(frames)
        )

    with blaming("data.test_frames and data.labels"):
        return Source({}, known, moving | {"contents": inputs.once(moving, look)})


def source_of(run: Run, inputs: Inputs) -> Source:
    if run.data is not None:
        return _own(run.data, inputs)
    return inputs.once(
        [run.bench, run.seed], lambda: simulation(run.bench or {}, "bench", run.seed, inputs)
    )


def open_frames(source: Table, simulated: Path | None) -> PreparedFrames:
    """At rest, `frames_used` keeps the first frames, as a shorter recording would."""
    frames = load_frames(Path(simulated or "", source["frames"]), **source["options"])
    used = source.get("frames_used")
    return frames.only(np.arange(len(frames)) < used) if used else frames


def target_frames(
    folder: Path,
    bench: Table,
    image: str | None,
    frames: int,
    grid_step: float,
    bin: int,
    seed: int,
    device: str,
) -> list[Row]:
    """The paper's acquisition, with `frames` frames at rest and as many on the grid."""
    model = _bench(bench)
    plan = stacks("paper", frames * len(SEQUENCE), None, grid_step / model.pitch)
    # Each bench has noise of its own, so that a cross-test never meets its training speckle.
    own = int(fingerprint([np.array([seed, model.thickness, model.width])])[:8], 16)
    shape = (len(plan["frames"]), model.shape[0] // bin, model.shape[1] // bin)
    blocks = model.stream(plan["frames"], bin=bin, seed=own, device=device)
    write_stack(folder / "frames.npy", blocks, shape, np.uint16 if bin == 1 else np.float32)
    label_table(plan, bin).to_csv(folder / "labels.csv", index=False)
    return []
