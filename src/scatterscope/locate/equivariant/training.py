"""Training the equivariant network: the closed form, motion, learned features, and calibration."""

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from scatterscope.core.devices import seeded_weights
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.schedule import Schedule, steps_for_epochs
from scatterscope.locate.equivariant.appearance import (
    slow_drift,
    static_error,
    static_share,
    target_image,
)
from scatterscope.locate.equivariant.features import MARGIN, Fixed, inner
from scatterscope.locate.equivariant.layout import REMEDY, Layout, find_layout
from scatterscope.locate.equivariant.learning import Learner, Lessons
from scatterscope.locate.equivariant.matched import (
    Matched,
    aligned_mean,
    match,
)
from scatterscope.locate.equivariant.network import Equivariant
from scatterscope.locate.equivariant.shapes import Shapes
from scatterscope.locate.equivariant.vibration import vibration
from scatterscope.locate.estimator import Recipe, Run, Trained
from scatterscope.locate.examples import Examples, gather, spread_out
from scatterscope.locate.presets import DEFAULT
from scatterscope.locate.wording import listed, recentred

if TYPE_CHECKING:
    from scatterscope.learn.loop import History

#: With more of the information than this near the Nyquist frequency, the image is undersampled.
_SHARPEST = 0.05
#: The error of rounding to whole pixels. Aliasing matters little to an estimator that errs more.
_ROUNDING = 12**-0.5
_MOST_STATIC = 0.02
#: An error from static pattern, over σ, that is not worth a finding.
_TOLERABLE = 0.3
_DRIFT_ROUNDS, _MOST_ROUNDS = 3, 9
_FEW, _FEWEST_TO_LEARN = 1_000, 2_000
_DEFAULT_EPOCHS, _MOST_STEPS = 8, 1_200
#: Learned features must lower the loss by this much, which is 0.5% of the error.
_LEAST_GAIN = 0.01

Split = tuple[torch.Tensor, torch.Tensor]


def _centred_examples(frames: PreparedFrames, layout: Layout, device: torch.device) -> Examples:
    """The crop about the target, wherever in the frame that is."""
    travel = np.abs(layout.positions).max(axis=0)[::-1] / (frames.bin * layout.pool)
    rows, columns = (
        slice(max(0, part.start - int(far + 0.5)), part.stop + int(far + 0.5))
        for part, far in zip(layout.crop, travel, strict=True)
    )
    wide = gather(frames, layout.positions, layout.pool, (rows, columns), layout.static).on(device)
    wide.recentre()
    top, left = layout.crop[0].start - rows.start, layout.crop[1].start - columns.start
    height, width = (part.stop - part.start for part in layout.crop)
    maps = wide.maps[..., top : top + height, left : left + width].contiguous()
    return Examples(maps, wide.positions, wide.time)


def _learn(
    lessons: Lessons, matched: Matched, channels: int, recipe: Recipe, fit: Run, seed: int
) -> tuple[Learner | None, "History"]:
    """The learner, unless it does no better than the closed form on held-out frames."""
    with seeded_weights(seed):
        learner = Learner(matched, channels).to(fit.target)
    with torch.no_grad():
        before = lessons.validate(learner.eval(), fit.target)["validation_loss"]
    count = len(lessons.examples.time[lessons.training].unique())
    steps = steps_for_epochs(recipe.epochs or _DEFAULT_EPOCHS, count, lessons.batch_size)
    most = _MOST_STEPS if channels else _MOST_STEPS // 3
    schedule = Schedule(
        steps=steps if recipe.epochs else None if recipe.minutes else min(steps, most),
        minutes=recipe.minutes,
        learning_rate=recipe.values["learning_rate"],
        max_gradient_norm=1.0,
        validations=recipe.validations,
        clock=recipe.clock,
    )
    history = fit(learner, lessons, schedule, description="Training")
    gain = before - history.best["validation_loss"]
    # The few frames of a short recording must show a larger gain.
    least = max(_LEAST_GAIN * bool(channels), 0.1 / math.sqrt(len(lessons.held_out)))
    return (learner if gain > least else None), history


def _limits(
    image: np.ndarray, layout: Layout, frames: PreparedFrames, reach: float | None
) -> list[tuple[float, float]]:
    """The range along x and y: as asked, or as far as the target's core stays in the frame."""
    cell, core = frames.bin * layout.pool, np.abs(image) > np.abs(image).max() / 2
    limits = []
    for axis in (1, 0):
        size = frames.shape[1 + axis] // layout.pool
        places = np.nonzero(core)[axis] + layout.box[axis][0]
        low, high = -0.5 - places.mean(), size - 0.5 - places.mean()
        margin = 0 if reach else min(1.5 * math.sqrt(core.sum() / math.pi), size / 4)
        most = reach / cell if reach else size / 4 if layout.whole_scene else math.inf
        low, high = min(low + margin, -1.5), max(high - margin, 1.5)
        limits.append((float(max(low, -most)), float(min(high, most))))
    return limits


def _assemble(
    matched: Matched, learner: Learner | None, examples: Examples, split: Split, layout: Layout
) -> Equivariant:
    """The network on the training crop, with its offset, its σ and its flag calibrated."""
    shape = tuple(examples.maps.shape[2:])
    channels = learner.channels if learner else 0
    box = [(MARGIN, side - MARGIN) for side in shape]
    limits = [(-side / 3, side / 3) for side in shape[::-1]]
    with seeded_weights(0):
        network = Equivariant(
            DEFAULT, shape, 1, box, limits, matched.fixed.names, channels, matched.sigma
        ).to(examples.maps.device)
    network.fixed, network.template = matched.fixed, matched.template
    if learner:
        network.convolutions, network.template = learner.convolutions, learner.template()
    training = spread_out(split[0], 5_000)
    mean = aligned_mean(examples, training, network.features)
    network.level = mean[:, layout.ground].median(1).values[:, None, None]
    network.mean = inner(mean - network.level)
    network.derive_filters()
    position, sigma, _, _ = network.read(examples.maps[training])
    # Weighting by the precision keeps gross errors out of the offset.
    errors = position - examples.positions[training]
    weights = (sigma / sigma.median(0).values).clamp(min=1) ** -2
    network.offset = -(weights * errors).sum(0) / weights.sum(0)
    return network


def _calibrate(network: Equivariant, held_out: Examples) -> torch.Tensor:
    """Set the scale of σ and the limits of confidence, and return the held-out errors."""
    position, sigma, _, height = network.read(held_out.maps)
    errors = position + network.offset - held_out.positions
    network.calibrate(errors, sigma)
    middle = height.median()
    spread = 1.48 * (height - middle).abs().median()
    # A frame without the target falls short of the usual height by this much.
    contrast = (network.template * network.mean).sum().abs()
    low, high = max(3.5 * spread, 0.3 * contrast), max(6 * spread, 0.5 * contrast)
    network.usual_height = torch.stack([middle - low, middle + high])
    network.usual_sigma = 3 * sigma.median(0).values
    return errors


def _centre_and_match(
    examples: Examples, split: Split, fixed: Fixed, layout: Layout, at_rest: bool, seed: int
) -> tuple[Matched, np.ndarray, bool, torch.Tensor]:
    """The closed form, the target's image and its kind, and each example's motion, now undone."""
    path, vibrates = torch.zeros_like(examples.positions), False
    for attempt in range(_MOST_ROUNDS + 1):
        image, bright = target_image(examples, split[0], fixed, layout)
        matched = match(examples, split, fixed, Shapes.of(image).on(path.device))
        if attempt == _MOST_ROUNDS or not at_rest:
            break
        offsets = None
        if not vibrates and attempt < _DRIFT_ROUNDS:
            # A path that was followed in whole pixels leaves fractions to find.
            offsets = slow_drift(examples, matched, attempt == 0 and bool(layout.positions.any()))
        if offsets is None:
            offsets, vibrates = vibration(examples, matched, vibrates, seed + attempt), True
        if offsets is None:
            break
        path += offsets
        examples.positions.add_(offsets)
        examples.recentre()
    return matched, image, bright, path


def train_equivariant(
    frames: PreparedFrames, positions: np.ndarray | None, recipe: Recipe, fit: Run, seed: int
) -> Trained:
    """Train the default localiser on a target at rest, or at known `positions`."""
    layout = find_layout(frames, positions, recipe.whole_scene)
    examples = _centred_examples(frames, layout, fit.target)
    split, cell, findings = examples.split(), frames.bin * layout.pool, []
    sample = examples.maps[spread_out(split[0], 1000)]
    fixed = Fixed(["root", "log", "texture"]).to(fit.target).adapt(sample, layout.ground)
    matched, image, bright, path = _centre_and_match(
        examples, split, fixed, layout, positions is None, seed
    )
    path = path.cpu()
    if positions is None:
        path += torch.from_numpy(layout.positions / cell)[examples.time.cpu()]
    if np.ptp(path.numpy(), axis=0).max() > matched.sigma / 2:
        moves = listed("xy", path.std(0).numpy() * cell, ["pixels"] * 2)
        findings.append(recentred(path.numpy(), moves))

    undersampled = matched.sharp > _SHARPEST and examples.spacing == 1
    if undersampled and bright and matched.sigma < _ROUNDING:
        # Aliasing grows with the features' curvature, and one phase cannot reveal it.
        root = Fixed(["root"]).to(fit.target).adapt(sample, layout.ground)
        matched = match(examples, split, root, matched.shapes)
        message = (
            "The target's image changes within about a pixel, so only smooth features were used, "
            "and errors may depend a little on its place within a pixel. Smaller pixels would "
            "help: where the camera can, record without binning."
        )
        findings.append(Finding("undersampled", message))
    static = 0.0 if recipe.whole_scene else static_error(examples, split[0], matched, layout)
    if static > _TOLERABLE:
        cause = f"a static pattern adds an error of {static:.2g} times the noise's"
        if static > 1 and frames.background is None:
            raise InputError(f"{frames.name}: {cause}, and would be learned as target. {REMEDY}")
        remedy = REMEDY if frames.background is None else "Record more --background frames."
        message = f"In these frames {cause}. σ allows for it. {remedy}"
        findings.append(Finding("static_pattern", message))
    # Held-out frames reward convolutions for two things that fail once the target moves: rounding
    # to the lattice of the training positions, and recognising static speckle by its grains.
    learns = (
        len(frames) >= _FEWEST_TO_LEARN
        and "log" in matched.fixed.names
        and matched.sigma > 2 * _ROUNDING * examples.spacing
        and static_share(examples, split[0], matched, layout) < _MOST_STATIC
    )
    channels = recipe.values["channels"] * learns
    lessons = Lessons(examples, split[0].cpu(), split[1].cpu(), recipe.values["batch_size"])
    learner, history = _learn(lessons, matched, channels, recipe, fit, seed)

    if len(frames) < _FEW:
        zero, scale = (len(examples.time[part].unique()) ** -0.5 for part in split)
        message = (
            f"With {len(frames)} frames, the zero is uncertain by {zero:.2f} σ, and σ itself by "
            f"{scale / 2**0.5:.0%}. Thousands of frames would make both negligible."
        )
        findings.append(Finding("few_frames", message))

    with torch.no_grad():
        on_crop = _assemble(matched, learner, examples, split, layout)
        errors = _calibrate(on_crop, examples[spread_out(split[1], 5_000)])
    on_crop.sigma_scale *= math.hypot(1, static)
    limits = _limits(image, layout, frames, recipe.range)
    place = {"shape": frames.shape[1:], "pool": layout.pool, "box": layout.box, "limits": limits}
    with seeded_weights(0):
        network = Equivariant(**on_crop.settings | place)  # type: ignore[arg-type]
    network.load_state_dict(on_crop.state_dict() | {"static": torch.from_numpy(layout.static)})
    origin = torch.from_numpy(layout.origin / cell) - path.mean(0)
    network.offset += origin
    span = (np.array(limits) + origin.numpy()[:, None]) * layout.pool
    parameters = sum(p.numel() for p in learner.parameters()) if learner else len(matched.steps)
    return Trained(network, errors * layout.pool, span, parameters, history, tuple(findings))
