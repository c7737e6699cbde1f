"""The shifts of a moving target and its image, fitted in turn.

Aligning frames by their fitted shifts would sharpen the image with noise, and leaving them would
blur it with motion. For a motion m and an error c, the two cancel if the share 1 − c/√(m² + c²) of
each shift is applied. The rest stays in the residuals.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from scatterscope.scene.noise_law import NoiseLaw, fit_noise_law
from scatterscope.scene.shift import PAD, Template, whole_pixel_shifts
from scatterscope.scene.unknowns import directions, inverse_factor
from scatterscope.scene.view import View

#: Pixel values on which the image of a moving target is refined, before all frames are aligned.
_PILOT_VALUES = 300_000


def fit_template(image: np.ndarray, variance: np.ndarray, law: NoiseLaw, error: float) -> Template:
    """`error` is the noise of the image, against which its root must be nearly straight."""
    return Template.of(image, variance, max(law.knee(10 * np.ptp(image) + 1e-30), 4 * error))


@dataclass(frozen=True, eq=False)
class TargetFrames:
    """The `light` of the target in some frames, which lies on `static` and counts where `valid`."""

    light: np.ndarray
    static: np.ndarray
    valid: np.ndarray

    @classmethod
    def read(
        cls, view: View, index: np.ndarray, static: np.ndarray, good: np.ndarray
    ) -> "TargetFrames":
        under, valid = view.cut(static[None], index), view.cut(good[None], index)
        valid = valid if view.offsets is None else valid & view.inside(index)
        return cls(view.take(index) - under, under, valid)

    def some(self, places: np.ndarray) -> "TargetFrames":
        return TargetFrames(
            *(maps if len(maps) == 1 else maps[places] for maps in vars(self).values())
        )


def law_about(
    frames: TargetFrames, means: np.ndarray, residuals: np.ndarray, cell: np.ndarray
) -> NoiseLaw:
    usable = frames.valid.all(axis=0) & cell
    usable = usable if usable.any() else cell
    if len(means) == len(frames.static) == 1:
        squares = np.einsum("nij,nij->ij", residuals, residuals) / len(residuals)
        return fit_noise_law((means + frames.static)[0][usable], squares[usable], len(residuals))
    step = max(1, residuals.size // 300_000)
    total = np.broadcast_to(means + frames.static, residuals.shape)
    means, some = (maps[::step][:, usable][..., None] for maps in (total, residuals))
    return fit_noise_law(means, some * some, len(residuals))


def shift_steps(
    frames: TargetFrames, means: np.ndarray, slopes: np.ndarray, law: NoiseLaw, cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss–Newton steps of the (frame, [x, y]) shifts, and the variance of their errors."""
    weights = (frames.valid * cell / np.sqrt(law(means + frames.static))).astype(np.float32)
    design = directions(slopes, means, float(np.median(means[0])), weights)
    inverse = inverse_factor(design)
    pixels = ((frames.light - means) * weights).reshape(len(frames.light), -1, 1)
    values = (inverse.mT @ (inverse @ (design @ pixels)))[..., 0]
    brightness = (1 + values[:, 2:3]).clip(0.3, 3)
    return values[:, :2] / brightness, np.median((inverse[..., :2] ** 2).sum(axis=1), axis=0)


def whole_shifts(frames: TargetFrames, cell: np.ndarray, reach: float) -> np.ndarray:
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


def align(
    frames: TargetFrames, cell: np.ndarray, whole: np.ndarray, start: np.ndarray, law: NoiseLaw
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
        template = fit_template(image, variance, law, noise / np.sqrt(len(places)))
        applied = np.round(shifts[places] * 64) / 64
        means, slopes = template.shifted(applied)
        return applied, means, slopes, (some.light - means) * some.valid, template

    def step(places: np.ndarray, rough: bool, refine: bool) -> bool:
        """Move the frames' shifts, and say whether they had settled. Far from there, the noise
        law would give the most weight to the wings, where the image fits worst."""
        nonlocal image, law
        some, (applied, means, slopes, residuals, template) = frames.some(places), evaluate(places)
        steps, error = shift_steps(
            some, means, slopes, NoiseLaw(0, 1, 0, 0) if rough else law, cell
        )
        total = whole[places] + applied + steps.clip(-0.8, 0.8)
        share = 1 - np.sqrt((error / (total.var(axis=0) + 1e-30)).clip(max=1)) * (not rough)
        moved = total.mean(axis=0) + share * (total - total.mean(axis=0)) - whole[places]
        shifts[places] = moved.clip(-2, 2)
        if refine:
            rest = residuals - np.einsum(
                "npij,np->nij", slopes, (shifts[places] - applied).astype(np.float32)
            )
            law = law_about(some, means, rest, cell)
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
