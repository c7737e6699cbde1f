"""Training: fit on part of the pairs, validate and calibrate, then go on with all of them."""

import copy
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch

from scatterscope.core.devices import resolve_device, seeded_weights
from scatterscope.core.digits import listing
from scatterscope.core.errors import InputError
from scatterscope.core.output import PathLike
from scatterscope.core.results import DETAIL, Result
from scatterscope.frames.opening import open_stack
from scatterscope.frames.stack import Source
from scatterscope.learn.checkpoints import resumable
from scatterscope.learn.loop import OnValidation
from scatterscope.reconstruct.conditions import concealed
from scatterscope.reconstruct.examples import Examples, read_features
from scatterscope.reconstruct.features import GRIDS, SMALLEST_FRAME, Sensor
from scatterscope.reconstruct.holdout import hold_out, holdout_column
from scatterscope.reconstruct.live import UsualFrames
from scatterscope.reconstruct.members import Members
from scatterscope.reconstruct.model import Experience, Reconstructor
from scatterscope.reconstruct.objects import detail, duplicates, fingerprints, look_binary, resize
from scatterscope.reconstruct.pairs import Pairs, read_objects
from scatterscope.reconstruct.scores import no_better_finding
from scatterscope.reconstruct.settings import Settings
from scatterscope.reconstruct.trainer import Trainer

MAX_PAIRS = 50_000
MAX_EXTRA_OBJECTS = 200_000


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Training(Result):
    """A trained `model`. `validation` scores it on held-out objects, before it learnt them too."""

    kind: ClassVar[str] = "reconstruction_training"
    title: ClassVar[str] = "Trained reconstructor"

    arch: str
    members: list[str]
    binary: bool
    pairs: int
    test_pairs_left_out: int
    extra_objects: int
    extra_objects_dropped: int
    held_out_media: list[str]
    forward_model_fit: float | None
    validation: list[dict[str, Any]]
    parameters: int
    seconds: float
    history: tuple[Mapping[str, float], ...] = field(metadata=DETAIL)
    model: Reconstructor = field(metadata=DETAIL)

    def summary(self) -> list[tuple[str, str]]:
        rows = []
        for group in self.validation:
            before = f", and {group['before']:.2f} before the refresh" if "before" in group else ""
            text = (
                f"correlation with the truth {group['pcc']:.2f}{before}; ignoring the frame "
                f"gives {group['baseline_pcc']:.2f} ({group['frames']} frames)"
            )
            rows.append((f"Held-out objects, {group['group']}", text))
        blend = ", blended since validation favours that" * (len(self.members) > 1)
        left_out = f", and {self.test_pairs_left_out:,} test rows left out"
        rows += [
            ("Model", f"{listing(self.members)}{blend}; {self.parameters:,} parameters"),
            ("Objects", "binary, cut at half their range" if self.binary else "grey"),
            ("Pairs", f"{self.pairs:,}" + left_out * bool(self.test_pairs_left_out)),
        ]
        if self.extra_objects or self.extra_objects_dropped:
            dropped = f"{self.extra_objects_dropped:,} dropped as copies of test objects"
            rows.append(("Extra objects", f"{self.extra_objects:,}, and {dropped}"))
        if self.forward_model_fit is not None:
            rows.append(("Forward model", f"explains {self.forward_model_fit:.0%} of the spectra"))
        return [*rows, ("Time", f"{self.seconds:.0f} s")]


def _read_extra(source: Source, pairs: Pairs, canvas: tuple[int, ...]) -> torch.Tensor:
    """The extra objects that are not uniform, as uint8 on the canvas."""
    if source is None:
        return torch.empty(0, *canvas, dtype=torch.uint8)
    stack, (_, height, width) = open_stack(source), pairs.objects.shape
    if len(stack) > MAX_EXTRA_OBJECTS:
        raise InputError(f"{stack.name}: exceeds the limit of {MAX_EXTRA_OBJECTS:,} extra objects.")
    if abs(stack.shape[1] * width / (stack.shape[2] * height) - 1) > 0.05:
        raise InputError(
            "{}: the extra objects are {}×{}, but those of the pairs are {}×{}. Give them the "
            "same field of view.".format(stack.name, *stack.shape[1:], height, width)
        )
    parts = read_objects(stack).split(1024)
    extra = torch.cat([resize(part.float(), canvas).round().byte() for part in parts])
    return extra[extra.flatten(1).amax(1) > 0]


def _new_model(pairs: Pairs, objects: torch.Tensor, settings: Settings, arch: str) -> Reconstructor:
    _, height, width = pairs.frames.shape
    if min(height, width) < SMALLEST_FRAME or min(pairs.objects.shape[1:]) < 2:
        raise InputError(
            "{}: the frames are {}×{} and the objects {}×{}, but they need at least {} and 2 "
            "pixels a side. Bin less, or widen the region.".format(
                pairs.name, height, width, *pairs.objects.shape[1:], SMALLEST_FRAME
            )
        )
    sample = torch.cat(list(pairs[np.arange(len(pairs)) % -(-len(pairs) // 8) == 0].frame_chunks()))
    binary = look_binary(objects[:2000] / 255) if settings.binary is None else settings.binary
    experience = Experience(arch, pairs.objects.shape[1:], binary, None, [])
    grid = detail(objects[:200] / 255, GRIDS) if arch == "spectrum" else GRIDS[0]
    sensor = Sensor.for_frames(sample, settings.downsizing, grid)
    return Reconstructor(pairs.frames.preparation, sensor, experience)


def _continued(start: Reconstructor, pairs: Pairs, settings: Settings) -> Reconstructor:
    """A copy of `start`, if these pairs and settings suit it."""
    was = start.experience
    stated = {"arch": settings.arch, "binary": settings.binary}
    found = {"object_shape": pairs.objects.shape[1:], **stated}
    for name, value in found.items():
        if value not in (None, getattr(was, name)):
            raise InputError(
                f"The model to start from has the {name.replace('_', ' ')} {getattr(was, name)}, "
                f"not {value}. Keep that, or train without --from."
            )
    model = copy.deepcopy(start)
    model.preparation, model.familiarity = pairs.frames.preparation, model.familiarity.shareable()
    return model


def train(
    pairs: Pairs,
    settings: Settings | None = None,
    *,
    extra_objects: Source = None,
    start: Reconstructor | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    devices: int = 1,
    on_validation: OnValidation | None = None,
) -> Training:
    """Train on the rows that are not marked as test, from scratch or from a copy of `start`."""
    began, settings, target = time.perf_counter(), settings or Settings(), resolve_device(device)
    arch = start.experience.arch if start else settings.arch or "spectrum"
    settings.check_for(arch)
    if extra_objects is not None and arch != "spectrum":
        raise InputError(f"{arch} learns from pairs alone. Drop --extra-objects, or --arch.")
    tested, pairs = pairs[pairs.is_test], pairs[~pairs.is_test]
    if not 0 < len(pairs) <= MAX_PAIRS:
        raise InputError(
            f"{pairs.name}: has {len(pairs):,} rows that are not marked as test, but training "
            f"takes from 10 to {MAX_PAIRS:,}. Change the split column."
        )
    pairs = pairs.screened()
    column = holdout_column(pairs, settings.holdout, start.experience.holdout if start else None)
    objects, shown = pairs.distinct_objects()
    split = hold_out(pairs, shown.numpy(), None if start else column, seed)
    model = (
        _continued(start, pairs, settings) if start else _new_model(pairs, objects, settings, arch)
    )
    model.to(target).usual_frames = UsualFrames.of(pairs.frames)
    extra = _read_extra(extra_objects, pairs, model.canvas)
    test_objects = tested.distinct_objects()[0] if len(tested) else objects[:0]
    copies = duplicates(extra, test_objects)
    extra = extra[~copies]
    spectra = "spectrum" in model.members if start else arch == "spectrum"
    features = read_features(pairs, model.sensor, spectra, target)
    examples = Examples(features, objects, shown, model.experience.binary)
    refit = settings.refit and not (pairs.table["split"] == "validation").any()

    identity = (*examples.features.values(), objects, shown, extra, split.fit, settings)
    with resumable(out, *identity) as checkpoints, seeded_weights(seed):
        trainer = Trainer(target, seed, devices, checkpoints, on_validation)
        members = Members(model, replace(settings, refit=refit), trainer, examples, split, extra)
        validation = members.train(test_objects)
        learnt = torch.arange(len(pairs)) if refit else split.fit
        _record_experience(model, pairs, examples, learnt, extra, column)
        if out is not None:
            model.save(out, overwrite)

    findings = [*pairs.frames.findings, *members.findings, *no_better_finding(validation)]
    return Training(
        arch=arch,
        members=list(model.members),
        binary=model.experience.binary,
        pairs=len(pairs),
        test_pairs_left_out=len(tested),
        extra_objects=len(extra),
        extra_objects_dropped=int(copies.sum()),
        held_out_media=split.media,
        forward_model_fit=members.explained,
        validation=validation,
        parameters=sum(member.learnt_values() for member in members.members.values()),
        seconds=time.perf_counter() - began,
        history=members.history,
        model=model.eval(),
        findings=tuple(findings),
        preparation=pairs.frames.describe(),
        settings=asdict(settings) | {"arch": arch, "holdout": column, "refit": refit},
        seed=seed,
    )


def _record_experience(
    model: Reconstructor,
    pairs: Pairs,
    examples: Examples,
    rows: torch.Tensor,
    extra: torch.Tensor,
    column: str | None,
) -> None:
    """Note the objects and conditions that the model has learnt, for evaluation to tell apart."""
    if not len(model.fingerprints):
        model.mean_object.copy_(examples.mean_object(rows))
    prints = [fingerprints(examples.objects[examples.shown[rows].unique()]), fingerprints(extra)]
    known = torch.cat([model.fingerprints.cpu(), *map(torch.from_numpy, prints)])
    model.fingerprints = known.unique().to(model.device)
    table = pairs.table[pairs.conditions].iloc[rows.numpy()].drop_duplicates()
    met: Any = table.map(concealed).to_dict("records")
    was = model.experience
    conditions = was.conditions + [row for row in met if row not in was.conditions]
    model.experience = replace(was, holdout=column or was.holdout, conditions=conditions)
