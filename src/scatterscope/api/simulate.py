"""The simulated benches, written to disk or kept in memory."""

import math
import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from scatterscope.core.csv import write_csv
from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.output import PathLike, atomic_file, atomic_folder, check_output
from scatterscope.core.progress import track
from scatterscope.core.results import plain
from scatterscope.frames.loading import input_paths
from scatterscope.frames.stack import MAX_FRAMES, Source
from scatterscope.frames.tables import numbers, read_table
from scatterscope.frames.writers import WRITERS, write_stack
from scatterscope.simulate.acquisition import GRID_STEP, SEQUENCE, label_table, stacks
from scatterscope.simulate.dataset import PRESET, design
from scatterscope.simulate.objects import target_image
from scatterscope.simulate.protocol import record
from scatterscope.simulate.result import Clipping, Simulation, counted
from scatterscope.simulate.settings import with_settings
from scatterscope.simulate.target import TARGETS, TargetBench

MAX_MEMORY = 4e9


def _check_room(out: PathLike | None, size: float) -> None:
    if out is None:
        room, remedy = MAX_MEMORY, "are kept in memory. Give `out`, to stream them to disk"
    else:
        folder = next(parent for parent in Path(out).resolve().parents if parent.exists())
        room, remedy = shutil.disk_usage(folder).free, f"are free for {out}. Ask for fewer"
    if size > room:
        raise InputError(
            f"The frames take {size / 1e9:,.1f} GB, but only {room / 1e9:,.1f} GB {remedy}."
        )


def _positions(positions: Any) -> Any:
    if isinstance(positions, str | os.PathLike | pd.DataFrame):
        return numbers(read_table(positions), ["x", "y"])
    return positions


def simulate_target(
    out: PathLike | None = None,
    *,
    thickness: float = TargetBench.thickness,
    target: Source = TargetBench.target,
    frames: int | None = None,
    acquisition: str | None = None,
    positions: Any = None,
    grid_step: float = GRID_STEP,
    bin: int = 1,
    format: str = "npy",
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **settings: Any,
) -> Simulation:
    """Simulate a reflecting target behind a flowing medium.

    Args:
        out: A folder, or a .npy, .tif or .h5 file for one stack. None keeps the frames in memory.
        frames: How many frames each stack has. Default: 4,000, or one for each given position.
        acquisition: separate makes three stacks, named background, static and moving. paper
            interleaves them in one stack. One of their names makes that stack alone. Default:
            separate for a folder, static for a file, and moving with positions.
        positions: The x and y in pixels that the moving target visits, in place of a 5×5 grid.
        grid_step: The distance between the grid's positions, in µm.
        bin: Simulate pixels this many times as wide, which is faster. The labels count those.
        format: The format of the stacks in a folder: npy, tif or h5.
        settings: Any setting of `TargetBench` or `Camera`, as `thickness` and `target` are.
    """
    single = out is not None and Path(out).suffix.lower() in WRITERS
    inputs = [positions, None if isinstance(target, str) and target in TARGETS else target]
    require_choice("format", format, [suffix[1:] for suffix in WRITERS])
    if acquisition is None:
        acquisition = "moving" if positions is not None else "static" if single else "separate"
    bench = with_settings(TargetBench(thickness), {**settings, "target": target_image(target)})
    if frames is not None:
        require_range("frames", frames, 1, MAX_FRAMES)
    plan = stacks(acquisition, frames, _positions(positions), grid_step / bench.pitch)
    seeds = np.random.SeedSequence(seed).generate_state(len(plan)).tolist()
    streams = {
        name: bench.stream(where, bin=bin, seed=own, device=device)
        for (name, where), own in zip(plan.items(), seeds, strict=True)
    }
    table = label_table(plan, bin)
    shape = (len(next(iter(plan.values()))), bench.shape[0] // bin, bench.shape[1] // bin)
    dtype = np.dtype(np.uint16 if bin == 1 else np.float32)

    files = {name: f"{name}.{format}" for name in plan}
    files |= {"labels": "labels.csv"} if len(table) else {}
    files |= {"result": "result.json"}
    if out is not None and single:
        if len(plan) > 1:
            raise InputError(f"{out}: is one file, but this makes three stacks. Give a folder.")
        stem = Path(out).stem
        files = {
            part: Path(out).name if part in plan else f"{stem}.{name}"
            for part, name in files.items()
        }
        for name in files.values():
            check_output(Path(out).with_name(name), overwrite, inputs)
    else:
        check_output(out, overwrite, inputs, folder=True)
    _check_room(out, len(plan) * math.prod(shape) * dtype.itemsize)

    clipping, arrays = Clipping(bench.camera.saturation), {}
    with ExitStack() as stack:
        paths = _stage(stack, out, files, single, overwrite)
        for name, blocks in streams.items():
            shown = map(clipping.seen, track(blocks, f"Simulating {name}"))
            if paths:
                write_stack(paths[name], shown, shape, dtype)
            else:
                arrays[name] = np.concatenate(list(shown))
        pitch, magnification = bench.pixel_size * bin, bench.magnification
        usage = {"Scale": f"--pixel-size {pitch:g} --magnification {magnification:g}"}
        if acquisition == "paper":
            usage["Order"] = f"--sequence {','.join(SEQUENCE)}"
        recorded = {"acquisition": acquisition, "grid_step": grid_step, "bin": bin}
        result = Simulation(
            bench=f"a target behind a medium of optical thickness {thickness:g}",
            frames=len(plan) * shape[0],
            height=shape[1],
            width=shape[2],
            usage=usage,
            files=files if paths else {},
            arrays=arrays,
            table=table,
            findings=clipping.findings(),
            settings=plain(bench) | recorded | {"frames": shape[0], "device": str(device)},
            seed=seed,
        )
        if paths:
            paths["result"].write_text(result.to_json() + "\n", "utf-8")
        if "labels" in paths:
            write_csv(table, paths["labels"])
    return result


def _stage(
    stack: ExitStack, out: PathLike | None, files: dict[str, str], single: bool, overwrite: bool
) -> dict[str, Path]:
    """Where to write each file, so that all of them appear when `stack` closes without error."""
    if out is None:
        return {}
    if single:
        return {
            part: stack.enter_context(atomic_file(Path(out).with_name(name), overwrite))
            for part, name in files.items()
        }
    folder = stack.enter_context(atomic_folder(out, overwrite))
    return {part: folder / name for part, name in files.items()}


def _numbered(folder: str, values: Iterable[int], count: int, suffix: str) -> list[str]:
    return [f"{folder}/{value:0{len(str(count))}}.{suffix}" for value in values]


def simulate_diffuser(
    out: PathLike | None = None,
    *,
    preset: str = PRESET,
    images: Source = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **settings: Any,
) -> Simulation:
    """Simulate objects seen through diffusers or a fibre, with a manifest that pairs them.

    Args:
        out: A folder. None keeps the frames in memory.
        preset: reduced (128×128 pixels), half (256×256), paper (512×512, 33 GB), fibre, or memory
            for incoherent light.
        images: Your own objects, in place of the built-in digits. They are amplitudes or, in
            incoherent light, intensities.
        settings: What is recorded: `objects`, `unseen_objects`, `diffusers`, `unseen_diffusers`,
            `displacements`, `defoci` and `train_at`, as `simulate.settings.with_plan` describes
            them. Also any setting of `Optics`, `FibreBench`, `MemoryBench` or `Camera`.
    """
    check_output(out, overwrite, input_paths(images, {}), folder=True)
    data = design(preset, images, **settings)
    bench, shots, shown = data.bench, data.shots, data.objects
    _check_room(out, len(shots) * (2 * bench.pixels**2 + 4096))
    manifest = shots.filter(["split", "label", "diffuser", "displacement", "defocus"])
    manifest.insert(0, "speckle", _numbered("frames", shots.index, len(shots), "tif"))
    manifest.insert(1, "object", _numbered("objects", shots["object"], len(shown), "png"))

    clipping = Clipping(bench.camera.saturation)
    blocks = record(bench, shown, shots, seed=seed, device=device)
    pairs: Iterable[tuple[int, np.ndarray]] = (
        pair for rows, block in blocks for pair in zip(rows, clipping.seen(block), strict=True)
    )
    pairs = track(pairs, "Simulating frames", len(shots))
    files = {
        "manifest": "manifest.csv",
        "frames": "frames",
        "objects": "objects",
        "result": "result.json",
    }
    with ExitStack() as stack:
        paths, arrays = _stage(stack, out, files, False, overwrite), {}
        if paths:
            folder = paths["manifest"].parent
            paths["frames"].mkdir()
            paths["objects"].mkdir()
            for name, image in zip(
                _numbered("objects", range(len(shown)), len(shown), "png"), shown, strict=True
            ):
                Image.fromarray(image).save(folder / name)
            for row, frame in pairs:
                tifffile.imwrite(folder / manifest["speckle"][row], frame)
            write_csv(manifest, paths["manifest"])
        else:
            speckle = np.empty((len(shots), bench.pixels, bench.pixels), np.uint16)
            for row, frame in pairs:
                speckle[row] = frame
            arrays = {"frames": speckle, "objects": shown}
            manifest = manifest.assign(speckle=shots.index, object=shots["object"])
        counts = shots.groupby("split", sort=False).size()
        split = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        media = counted(shots["diffuser"].max(), "fibre" if preset == "fibre" else "diffuser")
        result = Simulation(
            bench=f"{counted(len(shown), 'object')} through {media}, on the preset {preset}",
            frames=len(shots),
            height=bench.pixels,
            width=bench.pixels,
            usage={"Split": split},
            files=files if paths else {},
            arrays=arrays,
            table=manifest,
            findings=data.findings + clipping.findings(),
            settings=data.settings | {"device": str(device)},
            seed=seed,
        )
        if paths:
            paths["result"].write_text(result.to_json() + "\n", "utf-8")
    return result
