"""What frames at rest show: the target, its background and its drift."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.bound.slopes.drift import drift_path
from scatterscope.bound.slopes.trust import MOST_STATIC, SHARPEST, SlopeShares, assess
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.clipping import abruptly_clipped
from scatterscope.scene.hot_pixels import find_hot_pixels, repair
from scatterscope.scene.modes import smooth_modes
from scatterscope.scene.survey import Survey, survey
from scatterscope.scene.targets import NoTarget, Target, find_target
from scatterscope.scene.transforms import Standardiser, Transform, choose_transform
from scatterscope.scene.view import View, Window
from scatterscope.stats.correlation import typical_correlation_time

FEWEST_FRAMES = 100
SMALLEST_SIDE = 10

_BACKGROUND = "record frames without the target and give them as --background"
_WHOLE = "If everything in the frames moves together, add --whole-scene."
NO_BOUND = {
    "no_target": (
        "Nothing stands out from the noise in the maps of mean, variance and local correlation, "
        "so there is no bound. Check that the target is in view, or record more frames."
    ),
    "static_background": (
        "The frames show structure that fills the field, like vignetting, a gain pattern or static "
        "speckle, and no target that stands well above it. Shifting it would give a false bound, "
        f"so there is none. If a target is there, {_BACKGROUND}. {_WHOLE}"
    ),
    "several_targets": (
        "The frames show separate structures at {} and {}, and one may be static, so there is no "
        f"bound. Keep the target alone with --region, or {_BACKGROUND}. {_WHOLE}"
    ),
    "clipped_target": (
        "The target's image is cut off at the camera's highest or lowest value, as at {}. A shift "
        "cannot be computed across that edge, so there is no bound. Lower the exposure, or raise "
        "the black level. Or measure the slope, with --minus, --plus and --step, or with --labels."
    ),
    "target_at_edge": (
        "The only structure lies at the frame's edge, at {}, where a target cannot be told from "
        "vignetting, so there is no bound. Move the target or the --region."
    ),
}


@dataclass(frozen=True, eq=False)
class Stream:
    """A view of frames and its survey."""

    view: View
    survey: Survey


@dataclass(frozen=True, eq=False)
class Scene:
    """`background` is None unless it is lit like the frames and has frames enough for its own maps.

    `target` is None if there is no bound to give, and then `findings` say why.
    """

    frames: Stream
    background: Stream | None
    transform: Transform
    hot: np.ndarray
    target: Target | None = None
    shares: SlopeShares = dataclasses.field(default_factory=SlopeShares)
    findings: tuple[Finding, ...] = ()

    def correlation_time(self, window: Window) -> float:
        """Over how many frames the smooth noise in `window` is correlated."""
        view, maps = self.frames.view.crop(window), self.frames.survey
        standardise = Standardiser(
            self.transform, maps.mean[window], maps.deviation[window], torch.device("cpu")
        )
        count = min(len(view), int(np.clip(2e7 // maps.mean[window].size, 400, 5000)))
        modes = smooth_modes(view.shape, 25, [1], [0])
        series = [modes(standardise(chunk)[:, None]) for chunk in view.chunks(range(count))]
        return typical_correlation_time(torch.cat(series).numpy().astype(float))


def _views(frames: PreparedFrames, stride: int) -> list[View]:
    """The frames and, if its own maps are of use, their background."""
    view, residuals = View.whole(frames, stride), frames.background_residuals
    if frames.background is None or residuals is None or len(residuals) < FEWEST_FRAMES:
        return [view]
    lit, plain = View.whole(frames).pilot(), View.whole(frames.background).pilot()
    if np.quantile(lit.std(axis=0) - 1.5 * plain.std(axis=0), 0.1) > 0:
        return [view]  # Dark frames: their mean is all that they have in common with the frames.
    # An offset pattern moves each pixel's lowest values with it, and a pattern of light does not.
    # Putting the latter back keeps one origin for the root in all pixels.
    mean, low = plain.mean(axis=0).ravel(), np.quantile(plain, 0.02, axis=0).ravel()
    offset_share = np.cov(mean, low)[0, 1] / max(mean.var(ddof=1), 1e-300)
    pattern = frames.background.unbinned_mean
    level = np.float32(1 - np.clip(offset_share, 0, 1)) * (
        pattern if stride > 1 else bin_frames(pattern, frames.bin)
    )
    return [dataclasses.replace(View.whole(f, stride), level=level) for f in (frames, residuals)]


def _inspect(views: list[View], transform: Transform, whole_scene: bool) -> Scene:
    """Survey the views, and find the target in them."""
    names = ("Surveying the frames", "Surveying the background")
    frames, *others = (
        Stream(v, survey(v, transform, n)) for v, n in zip(views, names, strict=False)
    )
    view, deviation = frames.view, frames.survey.deviation
    if not frames.survey.live.any():
        raise InputError(
            f"{view.frames.name}: the frames are constant, so they show no noise to take a bound "
            "from. Give the single frames of a recording, not copies of one."
        )
    plain = others[0].survey.maps() if others else None
    maps = frames.survey.maps() - (0 if plain is None else plain)
    hot = find_hot_pixels(maps[:, :2]) & (view.stride == 1)
    if others:
        # A static pattern's darkest pixels spike too under the target, but only in the difference.
        hot &= find_hot_pixels(frames.survey.maps()[:, :2])
    maps = repair(maps, hot)
    scene = Scene(frames, others[0] if others else None, transform, hot)
    everywhere = np.ones(view.shape, bool)
    live = ndimage.binary_erosion(frames.survey.live, border_value=1)
    try:
        target = Target(everywhere, ~everywhere)
        if not whole_scene:
            target = find_target(maps, deviation, view.stride, all_parts=bool(others))
        if (rim := abruptly_clipped(view.pilot()) & target.support).any():
            raise NoTarget("clipped_target", tuple(np.argwhere(rim)[0]))
        shares = assess(maps, plain, deviation, target, live, view.stride)
        # A quartic baseline that matters much may as well be the foot of a wide target.
        if shares.static > MOST_STATIC or (
            target.degree == 4 and shares.baseline > MOST_STATIC and not others
        ):
            raise NoTarget("static_background")
    except NoTarget as cause:
        places = ("x = {:.0f}, y = {:.0f}".format(*view.position(*p)) for p in cause.places)
        finding = Finding(cause.code, NO_BOUND[cause.code].format(*places))
        return dataclasses.replace(scene, findings=(finding,))
    findings = []
    if shares.at_rim > 0.01 and not whole_scene:
        message = (
            "The target reaches the edge of the frame. The bound holds for the part in view, and "
            "changes as the target moves. Centre the target, or widen the --region."
        )
        findings.append(Finding("target_at_edge", message))
    if shares.baseline > 0.03 and not others:
        message = (
            f"A smooth baseline under the target changes its squared slope by "
            f"{shares.baseline:.0%}. It was taken for vignetting and left out. If it is the "
            f"target's halo, the true bound is lower: {_BACKGROUND}."
        )
        findings.append(Finding("smooth_background", message))
    if shares.sharp > SHARPEST and whole_scene:
        message = (
            "The scene has detail too sharp to differentiate. Only its smoother part was counted, "
            "so the true bound is lower. To count it all, move the scene: see --minus and --plus."
        )
        findings.append(Finding("too_sharp", message))
    if count := np.count_nonzero(hot):
        message = (
            f"{count:,} hot or dead pixels stand out of the mean frame, "
            f"{np.count_nonzero(hot & target.support):,} of them near the target. They were not "
            "counted as moving structure. To remove them, give dark frames as --background."
        )
        findings.append(Finding("hot_pixels", message))
    return dataclasses.replace(scene, target=target, shares=shares, findings=tuple(findings))


def _follow(frames: PreparedFrames, stride: int, whole_scene: bool) -> Scene:
    """Look at the frames, and again about the drifting target if it travels far."""
    views = _views(frames, stride)
    scene = _inspect(views, choose_transform(views[0].pilot()), whole_scene)
    means = scene.frames.survey.means
    if scene.background is not None:
        means = means - scene.background.survey.mean
    path = drift_path(repair(means, scene.hot), scene.target)
    if path is None or min(views[0].following(path).shape) < SMALLEST_SIDE * stride:
        return scene
    return _inspect([view.following(path) for view in views], scene.transform, whole_scene)


def look(frames: PreparedFrames, whole_scene: bool = False) -> Scene:
    """Find what moves with the target. If it is sharp against the bins, view all their phases."""
    scene = _follow(frames, 1, whole_scene)
    if frames.bin > 1 and (
        scene.shares.sharp > SHARPEST * 0.75 or (scene.target is None and scene.hot.any())
    ):
        return _follow(frames, frames.bin, whole_scene)
    return scene


def examine(frames: PreparedFrames, whole_scene: bool = False) -> Scene:
    """As `look`, but refuse frames that cannot be shifted numerically."""
    count, rows, columns = frames.shape
    measure = "Measure the slope instead, with --minus, --plus and --step, or with --labels."
    if count < FEWEST_FRAMES:
        raise InputError(
            f"{frames.name}: has {count} frames, too few for a bound. At least {FEWEST_FRAMES} are "
            "needed, and 5,000 give about 5%."
        )
    if min(rows, columns) < SMALLEST_SIDE:
        raise InputError(
            f"{frames.name}: frames of {rows}×{columns} pixels are too small and undersampled for "
            f"numerical shifts, which need {SMALLEST_SIDE}×{SMALLEST_SIDE}. {measure}"
        )
    scene = look(frames, whole_scene)
    if scene.shares.sharp > SHARPEST and not whole_scene:
        raise InputError(
            f"{frames.name}: the target is too sharp to differentiate: its image changes within "
            "about a pixel. Magnify it until its σ is 1.5 pixels or more. If a faulty column or "
            f"cluster of pixels lies near it, give --background or --flat. Or: {measure}"
        )
    return scene
