"""`scatterscope bound`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from scatterscope.bound.ica.settings import IcaSettings
from scatterscope.bound.measured import bound_measured
from scatterscope.bound.position import bound_position
from scatterscope.bound.result import BoundResult
from scatterscope.core.devices import resolve_device
from scatterscope.core.errors import InputError, require_choice, require_range
from scatterscope.core.output import PathLike, atomic_folder, check_output
from scatterscope.core.parallel import serial_numpy
from scatterscope.core.units import Scale
from scatterscope.frames.loading import input_paths, load_frames
from scatterscope.frames.options import FrameOptions
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.frames.series import PixelSize, label_units, one_series, resolve_pixel_size
from scatterscope.frames.stack import Source
from scatterscope.scene import policy
from scatterscope.scene.at_rest import scenes_to_shift
from scatterscope.scene.samples import Pair, labelled, stepped
from scatterscope.scene.screen import screen_together


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _load_sets(sources: Sequence[Source], options: FrameOptions) -> list[PreparedFrames]:
    """Stacks of frames or, where each is one two-dimensional array, of (sample, feature) rows."""
    sets = [load_frames(source, **options) for source in sources]
    if any(len(frames.stack) > 1 for frames in sets):
        return sets
    if given := [
        name for name, value in options.items() if value is not None and name != "variable"
    ]:
        raise InputError(f"{sets[0].name}: is a (sample, feature) array, so drop --{given[0]}.")
    tables = [frames.stack.read(0, 1)[0].astype(float) for frames in sets]
    for frames, table in zip(sets, tables, strict=True):
        if table.shape[1] != tables[0].shape[1]:
            raise InputError(
                f"{frames.name}: has {table.shape[1]} features, but {sets[0].name} has "
                f"{tables[0].shape[1]}. Give (sample, feature) arrays of the same features."
            )
    # The methods work in single precision, which small changes on a large level would not survive.
    finite = np.ma.masked_invalid(tables[0])
    level, spread = finite.mean(axis=0).filled(0), finite.std(axis=0).filled(0)
    level *= np.abs(level) > 1000 * spread
    # Detectors of one kind share a noise law, which only values of wildly different sizes give up.
    alike = not spread.any() or spread.max() < 1000 * spread[spread > 0].min()
    spread = (
        np.where(spread > 0, spread, 1) if not alike else np.full_like(spread, spread.max() or 1)
    )
    rows = [load_frames(((table - level) / spread)[:, None], frame_axis=0) for table in tables]
    for frames, original in zip(rows, sets, strict=True):
        frames.name = original.name
    return rows


def _pairs(
    sets: list[PreparedFrames], steps: Sequence[float], names: Sequence[str], scale: Scale
) -> list[Pair]:
    count = len(sets) // 2
    names = names or (["theta"] if count == 1 else [f"theta{i + 1}" for i in range(count)])
    if len(steps) not in {1, count} or len(names) != count:
        raise InputError(
            f"There are {count} pairs of --minus and --plus, {len(steps)} of --step and "
            f"{len(names)} of --parameter. Give one step for all or for each, and a name for each."
        )
    for step in steps:
        require_range("--step", step, 0, 1e100, exclusive=True)
    lengths = np.broadcast_to(steps, count) * scale.per_pixel
    return [
        Pair(*pair)
        for pair in zip(names, lengths.tolist(), sets[:count], sets[count:], strict=True)
    ]


def estimate_bound(
    frames: Source = None,
    *,
    minus: Source = None,
    plus: Source = None,
    step: float | Sequence[float] | None = None,
    labels: Any = None,
    parameter: str | Sequence[str] | None = None,
    at: float | Sequence[float] | None = None,
    method: str = "score",
    whole_scene: bool = False,
    learn: bool = True,
    pixel_size: PixelSize = None,
    magnification: float = 1.0,
    unit: str | Sequence[str] | None = None,
    ica_basis: str = "auto",
    ica_bins: int = 20,
    ica_step: float | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    **options: Unpack[FrameOptions],
) -> BoundResult:
    """Estimate the Fisher information of one frame, and the Cramér–Rao bound that it sets.

    Args:
        frames: Alone, frames of one or more targets: the bound is on x and y. With `minus` and
            `plus`, optional samples at θ. With `labels`, frames at known values of θ.
        minus: Frames, or a (sample, feature) array, at θ − `step`. A list holds one for each
            parameter.
        plus: The same at θ + `step`.
        step: One for all parameters, or one for each.
        labels: A CSV file or a DataFrame, with a row for each frame. Without it, `parameter`
            names axes of the file.
        parameter: The columns of `labels`, or names for the pairs of `minus` and `plus`.
        at: The values of the labels at which the bound is wanted. By default, their medians.
        method: "score", "ica" for the published estimator, or "both".
        whole_scene: State that everything in the frames moves with the target.
        learn: Add learned features to the fixed ones. Without, it is faster and may find less.
        pixel_size: The camera's pixel pitch in µm. Lengths, steps and labels are then taken to be
            unbinned pixels, and the result is in µm at the target.
        magnification: From the target to the camera.
        unit: The name of the unit of steps or labels that are not pixels, for all parameters or
            for each. Nothing is converted.
        ica_basis: "auto", "pca" or "ica".
        ica_bins: The bins of each histogram.
        ica_step: Overrides the automatic step, in the result's unit.
        out: A folder for result.json, report.html and the figures.
        options: How to read and prepare the frames: see `FrameOptions`.
    """
    require_choice("--method", method, ("score", "ica", "both"))
    lows, highs, names = _listed(minus), _listed(plus), _listed(parameter)
    pixel_size = resolve_pixel_size(pixel_size, lows[0] if lows else frames, options)
    scale, ica = Scale(pixel_size, magnification), IcaSettings(ica_basis, ica_bins, ica_step)
    steps = np.ravel(_listed(step)).tolist()
    is_stepped = bool(lows or highs or steps)
    is_labelled = labels is not None or bool(names and not is_stepped)
    at_rest = not (is_stepped or is_labelled)
    mistakes = {
        "Give FRAMES, or --minus, --plus and --step.": frames is None and not is_stepped,
        "Give --labels, or --minus and --plus, but not both.": is_stepped and is_labelled,
        "Give --minus and --plus in pairs, with --step.": is_stepped
        and not (len(lows) == len(highs) > 0 and steps),
        "--labels needs --parameter, once for each column to bound.": is_labelled and not names,
        "--parameter names a column twice.": is_labelled and len(set(names)) < len(names),
        "--at needs --labels.": at is not None and not is_labelled,
        "--parameter and --unit need --labels, or --minus and --plus.": at_rest and (names or unit),
        "--whole-scene is for FRAMES alone: measured slopes need none.": whole_scene
        and not at_rest,
        "Give --unit or --pixel-size, but not both.": unit and pixel_size is not None,
        "The ica method takes no --labels. Use --method score.": is_labelled and method != "score",
    }
    if mistake := next((message for message, made in mistakes.items() if made), None):
        raise InputError(mistake)
    sources = [*([] if frames is None else [frames]), *lows, *highs]
    inputs = [labels, *(path for source in sources for path in input_paths(source, options))]
    check_output(out, overwrite, inputs, folder=True)

    where = resolve_device(device)
    settings: dict[str, Any] = {
        "method": method,
        "learn": learn,
        "device": str(where),
        **vars(scale),
    }
    described = (
        str(scale)
        if pixel_size or at_rest
        else f"the unit of the {'labels' if is_labelled else 'steps'}"
    )
    common: dict[str, Any] = {"learn": learn, "seed": seed, "device": where}
    pixel = None if pixel_size is None else scale.per_pixel
    results, sets = [], []

    def units(count: int) -> list[str]:
        given = _listed(unit) or [scale.unit]
        if len(given) not in {1, count}:
            raise InputError(
                f"There are {count} parameters and {len(given)} of --unit. Give one for all, or "
                "one for each."
            )
        return given * (count // len(given))

    if at_rest:
        prepared = one_series(load_frames(frames, **options))
        settings["whole_scene"] = whole_scene
        if method != "ica":
            with serial_numpy():
                results.append(bound_position(prepared, scale, whole_scene=whole_scene, **common))
        if method != "score":
            from scatterscope.bound.ica.estimate import ica_at_rest

            results.append(
                ica_at_rest(scenes_to_shift(prepared, whole_scene, where)[0], scale, ica, where)
            )
    elif is_labelled:
        from scatterscope.frames.tables import read_labels

        if "sequence" in options:
            prepared = load_frames(frames, default_stream="moving", **options)
        else:
            (prepared,) = _load_sets(sources, options)
        policy.check_count(prepared)
        values = read_labels(labels, names, prepared) * scale.per_pixel
        if labels is None and not unit:
            if pixel_size:
                raise InputError("The file's own axes are not pixels. Drop --pixel-size.")
            unit = [name or "steps" for name in label_units(prepared, names)]
        point = None if at is None else np.ravel(at) * scale.per_pixel
        (screened,) = screen_together([prepared], device=where)
        samples, point = labelled(
            screened, values[np.isin(prepared.index, screened.index)], names, point
        )
        settings["at"], sets = point, list(samples.sets)
        results.append(
            bound_measured(
                samples, units(len(names)), described, point=point, pixel=pixel, **common
            )
        )
    else:
        sets = [one_series(prepared) for prepared in _load_sets(sources, options)]
        prepared, pairs = sets[0], _pairs(sets[-2 * len(lows) :], steps, names, scale)
        named = units(len({pair.name for pair in pairs}))
        sets = screen_together(sets, device=where)
        centre, pairs = (
            None if frames is None else sets[0],
            _pairs(sets[-2 * len(lows) :], steps, names, scale),
        )
        settings["steps"] = [
            {"parameter": p.name, "step": p.step, "minus": p.minus.name, "plus": p.plus.name}
            for p in pairs
        ]
        if method != "ica":
            results.append(
                bound_measured(stepped(pairs, centre), named, described, pixel=pixel, **common)
            )
        if method != "score":
            from scatterscope.bound.ica.estimate import ica_stepped

            results.append(ica_stepped(pairs, centre, named, described, ica, where))

    findings = list(results[0].findings)
    for other in results[1:]:
        # The comparison's troubles are not the answer's, and its remarks on the frames are known.
        known = {finding.code for finding in findings}
        fresh = (finding for finding in other.findings if finding.code not in known)
        findings += [
            dataclasses.replace(f, rank="caution") if f.rank == "warning" else f for f in fresh
        ]
    findings += [finding for used in sets for finding in used.findings]
    result = dataclasses.replace(
        results[0],
        comparison=results[1] if method == "both" else None,
        findings=tuple(dict.fromkeys(findings)),
        preparation=prepared.describe(),
        settings={**settings, **results[0].settings},
        seed=seed,
    )
    if out is not None:
        from scatterscope.report.bound import write

        with atomic_folder(out, overwrite) as folder:
            write(folder, result)
    return result
