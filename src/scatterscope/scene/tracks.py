"""A target's mean image and its path: frame = static + image(shift) + noise."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.frames.binning import bin_frames
from scatterscope.scene.alignment import (
    TargetFrames,
    align,
    fit_template,
    law_about,
    shift_steps,
    whole_shifts,
)
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.background import pattern_gain
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.noise_law import NoiseLaw
from scatterscope.scene.targets import Target
from scatterscope.scene.unknowns import Fitted
from scatterscope.scene.view import View, Window
from scatterscope.stats.blocks import BLOCKS, thinned
from scatterscope.stats.jackknife import linear_pseudo_values

#: A window this wide can spare its rim, and follows every whole pixel of motion.
ROOMY = 12


@dataclass(frozen=True, eq=False)
class Track:
    """Lengths are pixels of the scene's view, and maps cover `window` of it.

    `fitted`, `mean` and the slopes are in prepared pixels, and the other maps in the view's.
    `shifts` is the (frame, [x, y]) that has been taken out of the residuals, `image` the target's
    own light at no shift, and `corrections` what each frame would add to that.
    """

    scene: Scene
    view: View
    window: Window
    index: np.ndarray
    fitted: Fitted
    shifts: np.ndarray
    image: np.ndarray
    static: np.ndarray
    corrections: np.ndarray
    law: NoiseLaw
    aligned: bool

    @property
    def whole(self) -> Fitted:
        return self.fitted

    @property
    def mean(self) -> np.ndarray:
        return bin_frames(self.image + self.static, self.view.stride)

    @property
    def strength(self) -> float:
        """The squared slope of the target's image, whatever noise it has."""
        assert self.scene.target is not None
        own = _widened(self.scene.target.support[self.window], self.view.stride)
        return float((np.square(np.gradient(ndimage.gaussian_filter(self.image, 0.7))) * own).sum())

    def most_blocks(self) -> int:
        background = self.scene.background
        return min(
            BLOCKS,
            len(self.index),
            len(background.frames) if background and background.lit else BLOCKS,
        )

    def slopes(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """∂mean/∂(x, y) as (block, 2, row, column) pseudo-values, and the same under another gain
        of the static pattern that the frames also allow."""
        count, scene, target = len(self.index), self.scene, self.scene.target
        assert target is not None
        weights, corrections = np.full(count, 1 / count), self.corrections.reshape(count, -1)
        images = linear_pseudo_values(self.image.ravel(), weights, corrections, block)
        images = images.reshape(-1, *self.image.shape)
        if scene.background is None or not scene.background.lit:
            if target.degree:
                baseline = Baseline(target.clear, target.degree)(scene.light())
                images -= _widened(baseline[self.window], self.view.stride)
            return self._differentiated(images, 1.0), None
        patterns = self._background_blocks(len(images))
        images -= scene.background.ratio * (patterns - patterns.mean(axis=0))
        clear = _widened(target.clear[self.window], self.view.stride)
        images -= np.median(images.mean(axis=0)[clear if clear.any() else ...])
        target_halves, pattern_halves = (
            np.stack([m[::2].mean(axis=0), m[1::2].mean(axis=0)]) for m in (images, patterns)
        )
        gain, other = pattern_gain(
            target_halves, pattern_halves, self.law(self.image + self.static) ** -0.5
        )
        doubted = None if np.array_equal(gain, other) else self._differentiated(images, other)
        return self._differentiated(images, gain), doubted

    def _differentiated(self, images: np.ndarray, gain: np.ndarray | float) -> np.ndarray:
        images = (images / gain).astype(np.float32)
        variance = self.law(self.image + self.static)
        template = fit_template(
            images.mean(axis=0), variance, self.law, images.std(axis=0).mean() / 4
        )
        return bin_frames(template.slopes(images) * gain, self.view.stride)

    def _background_blocks(self, blocks: int) -> np.ndarray:
        """The background's mean in each of its blocks of time, as the window sees it."""
        assert self.scene.background is not None
        frames = self.scene.background.frames
        whole = View.whole(frames, self.view.stride)
        most = max(20 * blocks, 4e7 // self.scene.background.mean.size)
        parts = np.array_split(thinned(np.arange(len(frames)), int(most)), blocks)
        means = np.stack([self.view.along_path(whole.take(part).mean(axis=0)) for part in parts])
        if len(frames) > most:
            # Only some of its frames were read, whose means scatter more than those of all.
            share = np.sqrt(sum(map(len, parts)) / len(frames))
            means = self.view.along_path(self.scene.background.mean) + share * (
                means - means.mean(axis=0)
            )
        return means


def _widened(image: np.ndarray, stride: int) -> np.ndarray:
    """A map of the view, on the unbinned pixels that its bins cover."""
    return np.pad(image, ((stride - 1) // 2, stride // 2), mode="edge")


def _camera_pixels(view: View, index: np.ndarray) -> np.ndarray:
    """For each value of the frames `index`, the number of the camera's pixel that took it."""
    height, width = (side * view.stride for side in view.frames.shape[1:])
    numbers = view.cut(np.arange(height * width).reshape(1, height, width), index)
    return (numbers - numbers.min()).ravel()


def _gain_pattern(
    pixel: np.ndarray, residuals: np.ndarray, light: np.ndarray, law: NoiseLaw
) -> np.ndarray:
    """The part of `residuals` that each camera pixel's own gain makes of the `light` on it.

    Each half of the frames gets the gains of the other, so that none of its noise is taken out.
    """
    half = (np.arange(len(light)) * BLOCKS // len(light) % 2).repeat(light[0].size)
    size, weights = pixel.max() + 1, light / law(light)
    own, other = pixel + size * half, pixel + size * (1 - half)
    information = np.bincount(own, (weights * light).ravel(), 2 * size).reshape(2, size)
    found, gains = np.zeros_like(residuals), np.zeros((2, size))
    # The image has taken up the gains' mean along the path, so the two are fitted in turn.
    for turn in range(6):
        left = residuals + (gains.mean(axis=0)[pixel].reshape(light.shape) * light).mean(axis=0)
        scores = np.bincount(own, (weights * left).ravel(), 2 * size).reshape(2, size)
        shared = scores[0] * scores[1] / (np.sqrt(information.prod(axis=0)) + 1e-30)
        if not turn and not shared.sum() > 5 * np.linalg.norm(shared):
            return found
        variance = max(shared.sum(), 1e-30) / np.sqrt(information.prod(axis=0)).sum()
        gains = scores / (information + 1 / variance)
    found = gains.ravel()[other].reshape(light.shape) * light
    return (found - found.mean(axis=0)).astype(np.float32)


def _fixed_pattern(pixel: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """A target that travels shows what belongs to the camera's pixels, and not to it."""
    visits = np.bincount(pixel).clip(min=1)
    mean, square = (
        np.bincount(pixel, values.ravel()) / visits for values in (residuals, residuals**2)
    )
    often = visits >= 30
    # It counts as far as it stands above the noise of so many visits.
    size = np.median((mean**2 * visits / (square + 1e-30))[often]) / 0.455 if often.any() else 0
    pattern = mean * often * max(0, 1 - 1.3 / max(size, 1))
    return pattern[pixel].reshape(residuals.shape).astype(np.float32)


def target_window(scene: Scene, target: Target) -> Window:
    """Wide enough to show the noise and the static pattern around the target."""
    return target.window(scene.frames.view.stride, wider=3 * scene.frames.view.stride)


def fit_track(scene: Scene, index: np.ndarray, follow: bool = True) -> Track:
    """The track in the frames `index`. Without `follow`, all that moves stays in the residuals."""
    target, background, stride = scene.target, scene.background, scene.frames.view.stride
    assert target is not None
    window = target_window(scene, target)
    view = scene.frames.view.crop(window)
    good = np.kron(~view.frames.bad_pixels, np.ones((stride, stride), bool))
    static = np.zeros(good.shape, np.float32)
    if background is not None:
        view, static = dataclasses.replace(view, level=background.level), background.static
    cell, frames = (
        _widened(target.cell[window], stride),
        TargetFrames.read(view, index, static, good),
    )
    image = frames.light.mean(axis=0)
    means, corrections = image[None], frames.light - image
    law = law_about(frames, means, corrections, cell)
    error = float(corrections[:50].std(axis=0).min()) / np.sqrt(len(index))
    slopes = fit_template(image, law(image + frames.static[0]), law, error).slopes()[None]
    shifts, misfits = np.zeros((len(index), 2)), None

    steps, variance = (
        shift_steps(frames, means, slopes, law, cell) if follow else (shifts, np.ones(2))
    )
    motion = steps.var(axis=0) - variance * (1.5 + 5 / np.sqrt(len(index)))
    if motion.max() > 0.02**2:
        whole = start = np.zeros((len(index), 2), int)
        if motion.max() > 0.25**2:
            # The steps cannot reach beyond the blurred image, whose width then shows the motion.
            steepness = (ndimage.gaussian_filter(slopes[0], 1, axes=(1, 2)) ** 2).sum(axis=0) * cell
            width = np.sqrt((steepness > 0.2 * steepness.max()).sum())
            start = whole_shifts(frames, cell, max(width, 2 + 5 * steps.std(axis=0).max()))
        if np.quantile(np.abs(start).max(axis=1), 0.97) >= (1 if min(cell.shape) >= ROOMY else 2):
            whole, start, path = start, whole, np.zeros((len(view), 2), int)
            path[index] = whole[:, ::-1]
            view = view.moved(path)
            frames = TargetFrames.read(view, index, static, good)
            if not ((frames.valid.mean(axis=0) > 0.9) & cell).any():
                return fit_track(scene, index, follow=False)  # The path has followed noise.
        shifts, image, means, slopes, corrections, law = align(frames, cell, whole, start, law)
        if len(index) >= 150:
            x, y = (shifts - shifts.mean(axis=0)).T / (shifts.std(axis=0)[:, None] + 1e-9)
            degree = 4 if len(index) >= 400 else 2
            misfits = np.column_stack(
                [x**i * y**j for i in range(degree + 1) for j in range(degree + 1 - i)]
            )

    residuals = (frames.light - means) * frames.valid
    if view.offsets is not None:
        steps = shift_steps(frames, means, slopes, law, cell)[0].astype(np.float32)
        rest = (residuals - (slopes * steps[..., None, None]).sum(axis=1)) * frames.valid
        pixel, total = _camera_pixels(view, index), means + frames.static
        light = np.broadcast_to((total - total.min()) * frames.valid, rest.shape)
        pattern = _gain_pattern(pixel, rest, light, law)
        if not (background and background.lit):
            pattern += _fixed_pattern(pixel, rest - pattern)
        residuals -= pattern * frames.valid
    residuals -= residuals.mean(axis=0)
    residuals = bin_frames(residuals * np.float32(np.sqrt(len(index) / (len(index) - 1))), stride)
    usable = bin_frames((frames.valid.mean(axis=0) > 0.9) & cell, stride) > 0.5
    slopes = bin_frames(slopes, stride)
    fitted = Fitted(
        residuals,
        bin_frames(means + frames.static, stride),
        lambda places: slopes if len(slopes) == 1 else slopes[places],
        usable & (np.ptp(bin_frames(frames.light[:200] + frames.static[:200], stride), axis=0) > 0),
        view.frames.times[index],
        np.arange(len(index)) * BLOCKS // len(index),
        np.arange(len(index)),
        misfits,
    )
    shifts = shifts + view.path[index, ::-1]
    under = frames.static.mean(axis=0)
    return Track(
        scene, view, window, index, fitted, shifts, image, under, corrections, law, len(means) > 1
    )
