"""A target's mean image and its path: frame = static + image(shift) + noise.

Shifts and image are fitted in turn. Aligning frames by their fitted shifts would sharpen the image
with noise, and leaving them would blur it with motion. For a motion m and an error c, the two cancel
if the share 1 − c/√(m² + c²) of each shift is applied. The rest stays in the residuals.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.frames.binning import bin_frames
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.background import pattern_gain
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.noise_law import NoiseLaw, fit_noise_law
from scatterscope.scene.shift import PAD, Template, whole_pixel_shifts
from scatterscope.scene.targets import Target
from scatterscope.scene.unknowns import Fitted, directions, inverse_factor
from scatterscope.scene.view import View, Window
from scatterscope.stats.blocks import BLOCKS, thinned
from scatterscope.stats.jackknife import linear_pseudo_values

#: Pixel values on which the image of a moving target is refined, before all frames are aligned.
_PILOT_VALUES = 300_000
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
        halves = (np.stack([m[::2].mean(axis=0), m[1::2].mean(axis=0)]) for m in (images, patterns))
        gain, other = pattern_gain(*halves, self.law(self.image + self.static) ** -0.5)
        doubted = None if np.array_equal(gain, other) else self._differentiated(images, other)
        return self._differentiated(images, gain), doubted

    def _differentiated(self, images: np.ndarray, gain: np.ndarray | float) -> np.ndarray:
        images = (images / gain).astype(np.float32)
        variance = self.law(self.image + self.static)
        template = _template(images.mean(axis=0), variance, self.law, images.std(axis=0).mean() / 4)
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


def _template(image: np.ndarray, variance: np.ndarray, law: NoiseLaw, error: float) -> Template:
    """`error` is the noise of the image, against which its root must be nearly straight."""
    return Template.of(image, variance, max(law.knee(10 * np.ptp(image) + 1e-30), 4 * error))


@dataclass(frozen=True, eq=False)
class _Frames:
    """The `light` of the target in some frames, which lies on `static` and counts where `valid`."""

    light: np.ndarray
    static: np.ndarray
    valid: np.ndarray

    @classmethod
    def read(cls, view: View, index: np.ndarray, static: np.ndarray, good: np.ndarray) -> "_Frames":
        under, valid = view.cut(static[None], index), view.cut(good[None], index)
        valid = valid if view.offsets is None else valid & view.inside(index)
        return cls(view.take(index) - under, under, valid)

    def some(self, places: np.ndarray) -> "_Frames":
        return _Frames(*(maps if len(maps) == 1 else maps[places] for maps in vars(self).values()))


def _law(frames: _Frames, means: np.ndarray, residuals: np.ndarray, cell: np.ndarray) -> NoiseLaw:
    usable = frames.valid.all(axis=0) & cell
    usable = usable if usable.any() else cell
    if len(means) == len(frames.static) == 1:
        squares = np.einsum("nij,nij->ij", residuals, residuals) / len(residuals)
        return fit_noise_law((means + frames.static)[0][usable], squares[usable], len(residuals))
    step = max(1, residuals.size // 300_000)
    total = np.broadcast_to(means + frames.static, residuals.shape)
    means, some = (maps[::step][:, usable][..., None] for maps in (total, residuals))
    return fit_noise_law(means, some * some, len(residuals))


def _steps(
    frames: _Frames, means: np.ndarray, slopes: np.ndarray, law: NoiseLaw, cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Newton steps of the (frame, [x, y]) shifts, and the variance of their errors."""
    weights = (frames.valid * cell / np.sqrt(law(means + frames.static))).astype(np.float32)
    design = directions(slopes, means, float(np.median(means[0])), weights)
    inverse = inverse_factor(design)
    pixels = ((frames.light - means) * weights).reshape(len(frames.light), -1, 1)
    values = (inverse.mT @ (inverse @ (design @ pixels)))[..., 0]
    brightness = (1 + values[:, 2:3]).clip(0.3, 3)
    return values[:, :2] / brightness, np.median((inverse[..., :2] ** 2).sum(axis=1), axis=0)


def _whole_shifts(frames: _Frames, cell: np.ndarray, reach: float) -> np.ndarray:
    """Each frame's (x, y) in whole pixels, against a mean that is aligned by them in turn."""
    images = ndimage.gaussian_filter(
        frames.light * cell + ~cell * np.median(frames.light[:50]), 0.8, axes=(1, 2)
    )
    images = (images - images.mean(axis=(1, 2), keepdims=True))[:, None]
    pilot = images[:: max(1, len(images) // 200)]
    reference = pilot.mean(axis=0)
    for _ in range(3):
        shifts = whole_pixel_shifts(reference, pilot, reach)[0]
        shifts -= shifts.mean(axis=0).round().astype(int)
        aligned = [
            np.roll(image, -shift[::-1], (1, 2)) for image, shift in zip(pilot, shifts, strict=True)
        ]
        reference = np.mean(aligned, axis=0)
    return whole_pixel_shifts(reference, images, reach)[0]


def _align(
    frames: _Frames, cell: np.ndarray, whole: np.ndarray, start: np.ndarray, law: NoiseLaw
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, NoiseLaw]:
    """The shifts beyond `whole` pixels, the image, and each frame's mean, slopes and correction."""
    count = len(frames.light)
    pilot = np.arange(0, count, max(1, min(frames.light.size // _PILOT_VALUES, count // 150)))
    image = np.pad(frames.light.mean(axis=0), PAD, mode="edge")
    shifts, noise = start.astype(float), frames.light[:: count // 10].std(axis=0).min()
    inner, everything = np.s_[PAD:-PAD, PAD:-PAD], np.arange(count)

    def evaluate(
        places: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Template]:
        some, variance = (
            frames.some(places),
            law(np.pad(image[inner] + frames.static[0], PAD, mode="edge")),
        )
        template = _template(image, variance, law, noise / np.sqrt(len(places)))
        applied = np.round(shifts[places] * 64) / 64
        means, slopes = template.shifted(applied)
        return applied, means, slopes, (some.light - means) * some.valid, template

    def step(places: np.ndarray, rough: bool, refine: bool) -> bool:
        """Move the frames' shifts, and say whether they had settled. Far from there, the noise
        law would give the most weight to the wings, where the image fits worst."""
        nonlocal image, law
        some, (applied, means, slopes, residuals, template) = frames.some(places), evaluate(places)
        steps, error = _steps(some, means, slopes, NoiseLaw(0, 1, 0, 0) if rough else law, cell)
        total = whole[places] + applied + steps.clip(-0.8, 0.8)
        share = 1 - np.sqrt((error / (total.var(axis=0) + 1e-30)).clip(max=1)) * (not rough)
        moved = total.mean(axis=0) + share * (total - total.mean(axis=0)) - whole[places]
        shifts[places] = moved.clip(-2, 2)
        if refine:
            rest = residuals - np.einsum(
                "npij,np->nij", slopes, (shifts[places] - applied).astype(np.float32)
            )
            law = _law(some, means, rest, cell)
            image = image + template.corrections(applied, means, rest * some.valid).mean(axis=0)
        return bool((np.abs(moved - applied).mean(axis=0) < 0.006 + np.sqrt(error) / 4).all())

    for turn in range(10):
        if step(pilot, turn < 2, True) and turn > 3:
            break
    for turn in range(3 if len(pilot) < count else 0):
        if step(everything, not turn, turn == 1) and turn:
            break
    applied, means, slopes, residuals, template = evaluate(everything)
    corrections = template.corrections(applied, means, residuals)
    image = image + corrections.mean(axis=0)
    return applied, image[inner], means, slopes, corrections[:, *inner], law


def _fixed_pattern(view: View, index: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """A target that travels shows what belongs to the camera's pixels, and not to it."""
    height, width = (side * view.stride for side in view.frames.shape[1:])
    pixel = view.cut(np.arange(height * width).reshape(1, height, width), index).ravel()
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
    cell, frames = _widened(target.cell[window], stride), _Frames.read(view, index, static, good)
    image = frames.light.mean(axis=0)
    means, corrections = image[None], frames.light - image
    law = _law(frames, means, corrections, cell)
    error = float(corrections[:50].std(axis=0).min()) / np.sqrt(len(index))
    slopes = _template(image, law(image + frames.static[0]), law, error).slopes()[None]
    shifts, misfits = np.zeros((len(index), 2)), None

    steps, variance = _steps(frames, means, slopes, law, cell) if follow else (shifts, np.ones(2))
    motion = steps.var(axis=0) - variance * (1.5 + 5 / np.sqrt(len(index)))
    if motion.max() > 0.02**2:
        whole = start = np.zeros((len(index), 2), int)
        if motion.max() > 0.25**2:
            # The steps cannot reach beyond the blurred image, whose width then shows the motion.
            steepness = (ndimage.gaussian_filter(slopes[0], 1, axes=(1, 2)) ** 2).sum(axis=0) * cell
            width = np.sqrt((steepness > 0.2 * steepness.max()).sum())
            start = _whole_shifts(frames, cell, max(width, 2 + 5 * steps.std(axis=0).max()))
        if np.quantile(np.abs(start).max(axis=1), 0.97) >= (1 if min(cell.shape) >= ROOMY else 2):
            whole, start, path = start, whole, np.zeros((len(view), 2), int)
            path[index] = whole[:, ::-1]
            view = view.moved(path)
            frames = _Frames.read(view, index, static, good)
        shifts, image, means, slopes, corrections, law = _align(frames, cell, whole, start, law)
        if len(index) >= 150:
            x, y = (shifts - shifts.mean(axis=0)).T / (shifts.std(axis=0)[:, None] + 1e-9)
            degree = 4 if len(index) >= 400 else 2
            misfits = np.column_stack(
                [x**i * y**j for i in range(degree + 1) for j in range(degree + 1 - i)]
            )

    residuals = (frames.light - means) * frames.valid
    if view.offsets is not None and not (background and background.lit):
        steps = _steps(frames, means, slopes, law, cell)[0].astype(np.float32)
        rest = residuals - (slopes * steps[..., None, None]).sum(axis=1)
        residuals -= _fixed_pattern(view, index, rest * frames.valid) * frames.valid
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
