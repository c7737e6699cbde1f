"""Training the equivariant network: the closed form, drift, learned features, and calibration."""

import math

import numpy as np
import torch
from scipy.interpolate import make_interp_spline

from scatterscope.bound.target import Baseline
from scatterscope.core.devices import seeded_weights
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.learn.loop import History
from scatterscope.learn.schedule import Schedule, steps_for_epochs
from scatterscope.locate.equivariant.features import MARGIN, Fixed, inner
from scatterscope.locate.equivariant.layout import Layout, find_layout
from scatterscope.locate.equivariant.learning import Learner, Lessons
from scatterscope.locate.equivariant.matched import Matched, aligned_mean, match, training_posterior
from scatterscope.locate.equivariant.network import Equivariant
from scatterscope.locate.equivariant.shapes import Shapes, denoised
from scatterscope.locate.estimator import Fit, Recipe, Trained
from scatterscope.locate.examples import Examples, gather, spread_out
from scatterscope.locate.presets import DEFAULT

#: With more of the information than this near the Nyquist frequency, the image is undersampled.
_SHARPEST = 0.03
_FEWEST_TO_LEARN = 2_000
_DEFAULT_EPOCHS, _MOST_STEPS = 8, 1_500
#: Learned features must lower the loss by this much, which is 0.5% of the error.
_LEAST_GAIN = 0.01
_DRIFT_BLOCKS = 20

Split = tuple[torch.Tensor, torch.Tensor]


def _ground(layout: Layout, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that show the ground: those clear of the target or, failing that, the rim."""
    if layout.clear is not None and layout.clear.mean() > 0.1:
        return layout.clear
    return np.pad(np.zeros([side - 2 * MARGIN for side in shape], bool), MARGIN, constant_values=1)


def _image(examples: Examples, training: torch.Tensor, layout: Layout) -> tuple[np.ndarray, Fixed]:
    """The target's image on a ground of zero, and the fixed maps that show it."""
    ground = _ground(layout, examples.maps.shape[2:])
    sample = examples.maps[spread_out(training, 1000)]
    fixed = Fixed(["root", "log", "texture"]).adapt(sample, ground)

    def to_maps(maps: torch.Tensor) -> torch.Tensor:
        return torch.cat([(maps - fixed.origin) / fixed.knee, fixed(maps)[:, 2:]], 1)

    # Alternate stretches of time, so that the halves share neither noise nor copies of a frame.
    chosen = spread_out(training, 30_000)
    odd = torch.arange(len(chosen)) * _DRIFT_BLOCKS // len(chosen) % 2 == 1
    halves = torch.stack([aligned_mean(examples, chosen[half], to_maps) for half in (odd, ~odd)], 1)
    baseline = Baseline(ground, min(layout.degree, 2))
    images, strengths = [], []
    for pair in halves.double().numpy():
        image = denoised(pair, None if layout.clear is None else ground)
        images.append((image - baseline(image))[MARGIN:-MARGIN, MARGIN:-MARGIN])
        strengths.append(images[-1].std() / (pair[0] - pair[1]).std())
    # The brightness is the one image that subtracting a background frees of static pattern.
    if strengths[0] > strengths[1] / 3 and strengths[0] > 1:
        return images[0], Fixed(["root", "log"]).adapt(sample, ground)
    return images[int(np.argmax(strengths))], fixed


def _drift(examples: Examples, matched: Matched) -> torch.Tensor | None:
    """Each example's slow offset, if the target wandered by more than the noise explains."""
    posterior = training_posterior(tuple(matched.template.shape[1:]), matched.sigma)
    filters = posterior.filters(matched.template)
    times, centres = [], []
    for block in spread_out(torch.arange(len(examples)), 6_000).tensor_split(_DRIFT_BLOCKS):
        batch = examples[block]
        spectrum = posterior.spectrum(inner(matched.fixed(batch.maps)), filters)
        centres.append((posterior.moments(spectrum)[0] - batch.positions).quantile(0.5, dim=0))
        times.append(batch.time.double().mean())
    path = torch.stack(centres).numpy()
    # Drift is smooth from block to block, so second differences hold the noise alone.
    wander, noise = path.var(0), (np.diff(path, 2, axis=0) ** 2).mean(0) / 6
    if not (wander > np.maximum(4 * noise, (0.2 * matched.sigma) ** 2)).any():
        return None
    offsets = make_interp_spline(times, path, k=1)(examples.time.numpy())
    return torch.from_numpy(offsets - offsets.mean(0)).float()


def _closed_form(examples: Examples, split: Split, layout: Layout) -> tuple[Matched, np.ndarray]:
    image, fixed = _image(examples, split[0], layout)
    return match(examples, split, fixed, Shapes.of(image)), image


def _learn(
    lessons: Lessons, matched: Matched, recipe: Recipe, fit: Fit, seed: int
) -> tuple[Learner | None, History]:
    """The learner, unless it does no better than the closed form on held-out frames."""
    with seeded_weights(seed):
        learner = Learner(matched, recipe.values["channels"])
    with torch.no_grad():
        before = lessons.validate(learner.eval(), torch.device("cpu"))["validation_loss"]
    count = len(lessons.examples.time[lessons.training].unique())
    steps = steps_for_epochs(recipe.epochs or _DEFAULT_EPOCHS, count, lessons.batch_size)
    schedule = Schedule(
        steps=steps if recipe.epochs else None if recipe.minutes else min(steps, _MOST_STEPS),
        minutes=recipe.minutes,
        learning_rate=recipe.values["learning_rate"],
        max_gradient_norm=1.0,
        validations=recipe.validations,
        clock=recipe.clock,
    )
    history = fit(learner, lessons, schedule, description="Learning features")
    learner.cpu()
    gain = before - history.best["validation_loss"]
    return (learner if gain > _LEAST_GAIN else None), history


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
        most = reach / cell if reach else size / 4 if layout.clear is None else math.inf
        low, high = min(low + margin, -1.5), max(high - margin, 1.5)
        limits.append((float(max(low, -most)), float(min(high, most))))
    return limits


def _assemble(
    matched: Matched, learner: Learner | None, examples: Examples, split: Split, layout: Layout
) -> Equivariant:
    """The network on the training crop, with its offset, its σ and its flag calibrated."""
    shape = tuple(examples.maps.shape[2:])
    channels = learner.convolutions[0].out_channels if learner else 0  # type: ignore[index, union-attr]
    box = [(MARGIN, side - MARGIN) for side in shape]
    limits = [(-side / 3, side / 3) for side in shape[::-1]]
    with seeded_weights(0):
        network = Equivariant(
            DEFAULT, shape, 1, box, limits, matched.fixed.names, channels, matched.sigma
        )
    network.fixed, network.template = matched.fixed, matched.template
    if learner:
        network.convolutions, network.template = learner.convolutions, learner.template()
    training = spread_out(split[0], 5_000)
    mean = aligned_mean(examples, training, network.features)
    network.level = mean[:, _ground(layout, shape)].median(1).values[:, None, None]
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


def train_equivariant(
    frames: PreparedFrames, positions: np.ndarray | None, recipe: Recipe, fit: Fit, seed: int
) -> Trained:
    """Train the default localiser on a target at rest, or at known `positions`."""
    layout = find_layout(frames, positions, recipe.whole_scene)
    examples = _centred_examples(frames, layout)
    split, cell, findings = examples.split(), frames.bin * layout.pool, []
    matched, image = _closed_form(examples, split, layout)
    drift = torch.from_numpy(layout.positions / cell)[examples.time]
    for _ in range(3 if positions is None else 0):
        if (offsets := _drift(examples, matched)) is None:
            break
        drift += offsets
        examples.positions.add_(offsets)
        examples.recentre()
        matched, image = _closed_form(examples, split, layout)
    if positions is None and drift.any():
        message = (
            f"The target drifted by {float(np.ptp(drift.numpy(), axis=0).max()) * cell:.2g} pixels "
            "during the training frames. They were re-centred, and zero is its mean position."
        )
        findings.append(Finding("drift", message))

    undersampled = matched.sharp > _SHARPEST and not examples.covers_phases
    if undersampled:
        # Aliasing grows with the features' curvature, and one phase cannot reveal it.
        sample = examples.maps[spread_out(split[0], 1000)]
        root = Fixed(["root"]).adapt(sample, _ground(layout, sample.shape[2:]))
        matched = (
            match(examples, split, root, matched.shapes)
            if len(matched.fixed.names) == 2
            else matched
        )
        message = (
            "The target's image changes within about a pixel, so only smooth features were used, "
            "and errors may depend a little on its place within a pixel. If these frames were "
            "binned, train on the unbinned ones with --bin."
        )
        findings.append(Finding("undersampled", message))
    learner, history, values = None, None, recipe.values
    if values["channels"] and not undersampled and len(frames) >= _FEWEST_TO_LEARN:
        lessons = Lessons(examples, *split, values["batch_size"], not examples.covers_phases)
        learner, history = _learn(lessons, matched, recipe, fit, seed)

    with torch.no_grad():
        on_crop = _assemble(matched, learner, examples, split, layout)
        errors = _calibrate(on_crop, examples[spread_out(split[1], 5_000)])
    limits = _limits(image, layout, frames, recipe.range)
    place = {"shape": frames.shape[1:], "pool": layout.pool, "box": layout.box, "limits": limits}
    with seeded_weights(0):
        network = Equivariant(**on_crop.settings | place)
    network.load_state_dict(on_crop.state_dict() | {"static": torch.from_numpy(layout.static)})
    origin = torch.from_numpy(layout.origin / cell) - drift.mean(0) * (positions is None)
    network.offset += origin
    span = (np.array(limits) + origin.numpy()[:, None]) * layout.pool
    return Trained(network, errors * layout.pool, span, history, tuple(findings))


def _centred_examples(frames: PreparedFrames, layout: Layout) -> Examples:
    """The crop about the target, wherever in the frame that is."""
    travel = np.abs(layout.positions).max(axis=0)[::-1] / (frames.bin * layout.pool)
    rows, columns = (
        slice(max(0, part.start - int(far + 0.5)), part.stop + int(far + 0.5))
        for part, far in zip(layout.crop, travel, strict=True)
    )
    wide = gather(frames, layout.positions, layout.pool, (rows, columns), layout.static)
    wide.recentre()
    top, left = layout.crop[0].start - rows.start, layout.crop[1].start - columns.start
    height, width = (part.stop - part.start for part in layout.crop)
    maps = wide.maps[..., top : top + height, left : left + width].contiguous()
    return Examples(maps, wide.positions, wide.time)
