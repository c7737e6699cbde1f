"""What frames without labels show: their targets, and what lies under each."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from scatterscope.core.devices import CPU
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene import policy
from scatterscope.scene.background import Background, fit_background, is_swapped
from scatterscope.scene.bad_pixels import repair
from scatterscope.scene.clipping import abruptly_clipped
from scatterscope.scene.following import drift_path, stays, wandering_view
from scatterscope.scene.presence import absent_frames
from scatterscope.scene.screen import screen
from scatterscope.scene.search import target_windows
from scatterscope.scene.shares import MOST_STATIC, SHARPEST, SlopeShares, slope_shares, spot_width
from scatterscope.scene.survey import GROUPS, Survey, survey
from scatterscope.scene.targets import CONTRAST, NoTarget, Target, find_targets
from scatterscope.scene.transforms import Transform, choose_transform
from scatterscope.scene.unknowns import SMALLEST_IMAGE
from scatterscope.scene.view import View
from scatterscope.stats.blocks import BLOCKS

#: The narrowest spot whose pixels still fix its slope, as σ of its image. The pixel's own width
#: makes that 0.82 for optics of σ = 0.77 px.
NARROWEST = 0.82
#: Of a large sensor, so many separate parts are analysed.
MOST_WINDOWS = 200


@dataclass(frozen=True, eq=False)
class Stream:
    """A view of frames and its survey."""

    view: View
    survey: Survey


@dataclass(frozen=True, eq=False)
class Scene:
    """One target in a view of the frames. If there is none, `findings` say why.

    `plain` holds the maps of the `background`, if that is lit and has frames enough for them.
    """

    frames: Stream
    plain: Stream | None
    background: Background | None
    transform: Transform
    target: Target | None = None
    shares: SlopeShares = dataclasses.field(default_factory=SlopeShares)
    findings: tuple[Finding, ...] = ()

    def bad_pixels(self) -> np.ndarray:
        """The pixels of the view that hold a stand-in."""
        return ~self.frames.survey.live & self.frames.view.frames.bad_pixels.any()

    def maps(self) -> np.ndarray:
        """The survey's maps, less those of the background."""
        maps = self.frames.survey.maps() - (self.plain.survey.maps() if self.plain else 0)
        return repair(maps, self.bad_pixels())

    def light(self) -> np.ndarray:
        """The mean frame, less the background."""
        return self.frames.survey.brightness - (self.plain.survey.brightness if self.plain else 0)

    def block_means(self) -> np.ndarray:
        return self.frames.survey.means - (self.plain.survey.mean if self.plain else 0)

    @property
    def place(self) -> tuple[float, float]:
        """The target's mean (x, y) on the camera."""
        assert self.target is not None
        return self.frames.view.position(*self.target.centre)

    def too_sharp(self) -> bool:
        target = self.target
        if target is None or target.steepness is None or target.channel:
            return False
        return spot_width(self.light(), target) < NARROWEST


def _views(
    frames: PreparedFrames, background: Background | None, stride: int, device: torch.device
) -> list[View]:
    """The frames and, if its own maps are of use, their background under the same light."""
    view, residuals = View.whole(frames, stride, device), frames.background_residuals
    if background is None or residuals is None:
        return [view]
    if not background.lit or len(residuals) < BLOCKS:
        return [dataclasses.replace(view, level=background.level - background.static)]
    plain = dataclasses.replace(View.whole(residuals, stride, device), gain=background.ratio)
    own = background.static / np.float32(background.ratio)
    return [
        dataclasses.replace(view, level=background.level),
        dataclasses.replace(plain, level=own),
    ]


def _surveyed(views: list[View], background: Background | None, transform: Transform) -> Scene:
    names = ("Surveying the frames", "Surveying the background")
    frames, *plain = (
        Stream(v, survey(v, transform, n)) for v, n in zip(views, names, strict=False)
    )
    if not frames.survey.live.any():
        raise InputError(policy.CONSTANT.format(frames.view.frames.name))
    return Scene(frames, plain[0] if plain else None, background, transform)


def _targets(scene: Scene) -> list[Target]:
    maps, deviation, stride = scene.maps(), scene.frames.survey.deviation, scene.frames.view.stride
    try:
        return find_targets(maps, deviation, stride, all_parts=scene.plain is not None)
    except NoTarget as cause:
        if cause.code != "static_background" or scene.plain is None:
            raise
        # A background without a pattern cannot have changed, so all that differs is the target's.
        whole = Target.everything(deviation.shape)
        shares = slope_shares(maps, scene.plain.survey.maps(), deviation, whole, whole.cell, stride)
        smooth = ndimage.gaussian_filter(maps[:, 0].mean(axis=0), 2 * stride)
        if shares.pattern > 0.1 or smooth.var() > 0.9 * maps[:, 0].mean(axis=0).var():
            raise
        return [whole]


def _judged(scene: Scene, target: Target, whole_scene: bool) -> Scene:
    """The scene of `target`, unless its slope is mostly that of something else."""
    view, found = scene.frames.view, scene.frames.survey
    plain = scene.plain.survey.maps() if scene.plain else None
    window = target.window(view.stride)
    bad = scene.bad_pixels()[window]
    if (rim := abruptly_clipped(view.crop(window).pilot(), bad) & target.support[window]).any():
        raise NoTarget("clipped_target", tuple(np.argwhere(rim)[0] + [s.start for s in window]))
    live = ndimage.binary_erosion(found.live, border_value=1)
    shares = slope_shares(scene.maps(), plain, found.deviation, target, live, view.stride)
    # A quartic baseline that matters much may as well be the foot of a wide target.
    doubtful = target.degree >= 4 and not target.distinct and plain is None
    if shares.static > MOST_STATIC or (doubtful and shares.baseline > MOST_STATIC):
        raise NoTarget("static_background")
    findings = policy.target_findings(shares, scene.background, whole_scene)
    return dataclasses.replace(scene, target=target, shares=shares, findings=tuple(findings))


def _scenes(scene: Scene, whole_scene: bool) -> list[Scene]:
    """A scene for each target of a surveyed one, or else one that says why there is none."""
    view, scenes, causes = scene.frames.view, [], []
    try:
        targets = [Target.everything(view.shape)] if whole_scene else _targets(scene)
    except NoTarget as cause:
        targets, causes = [], [cause]
    for target in targets:
        try:
            scenes.append(_judged(scene, target, whole_scene))
        except NoTarget as cause:
            causes.append(cause)
    findings = [
        policy.refusal(cause.code, scene.background, [view.position(*p) for p in cause.places])
        for cause in causes
    ]
    if not scenes:
        return [dataclasses.replace(scene, findings=tuple(findings[:1]))]
    clipped = [finding for finding in findings if finding.code == "clipped_target"][:1]
    return [dataclasses.replace(s, findings=(*s.findings, *clipped)) for s in scenes]


def _wandering(scene: Scene, views: list[View]) -> list[Scene]:
    """The targets that the first frames show, each followed from there."""
    view = views[0]
    static = np.zeros(view.shape, np.float32)
    if scene.plain is not None:
        static += scene.plain.survey.brightness
    for span in (1, 4, 16, 64):
        if span > len(view) // BLOCKS:
            break
        first = view.read(0, span).mean(axis=0) - static
        maps = np.zeros((GROUPS, 3, *view.shape))
        maps[:, 0] = first
        try:
            targets = find_targets(maps, np.ones(view.shape), view.stride, contrast=2 * CONTRAST)
        except NoTarget:
            continue
        centres, scenes = np.array([target.centre for target in targets]), []
        for target in targets:
            apart = np.sort(np.linalg.norm(centres - target.centre, axis=1))[1:]
            reach = int(min([*apart / 2, max(12, np.sqrt(target.support.sum()))]))
            moved = wandering_view(view, static, first, target, reach, span)
            if moved is None:
                continue
            others = [
                dataclasses.replace(v, window=moved.window).moved(moved.path) for v in views[1:]
            ]
            found = _scenes(_surveyed([moved, *others], scene.background, scene.transform), False)
            middle = np.subtract(target.centre, [span.start for span in moved.window]) + [
                s.start for s in view.window
            ]
            found = [
                s for s in found if s.target and s.target.support[*np.round(middle).astype(int)]
            ]
            scenes += found[:1]
        return scenes
    return []


def _at_stride(
    frames: PreparedFrames, stride: int, whole_scene: bool, device: torch.device
) -> list[Scene]:
    """Look at the frames, and again about each target if it travels far."""
    background = fit_background(frames, stride)
    views = _views(frames, background, stride, device)
    still = _surveyed(views, background, choose_transform(views[0].pilot()))
    scenes, means = _scenes(still, whole_scene), still.block_means()
    resident = [s for s in scenes if s.target and (whole_scene or stays(means, s.target))]
    wandering = _wandering(still, views) if len(resident) < len(scenes) else []
    # Following a target that stays would only line up its noise.
    wandering = [
        w for w in wandering if all(math.dist(w.place, s.place) > 2 * frames.bin for s in resident)
    ]
    if wandering:
        # What a wanderer passes through is no target of its own.
        paths = np.concatenate(
            [
                s.place
                + (s.frames.view.path - s.frames.view.path.mean(axis=0))[:, ::-1]
                * s.frames.view.pitch
                for s in wandering
            ]
        )
        return wandering + [
            s for s in resident if np.linalg.norm(paths - s.place, axis=1).min() > 3 * frames.bin
        ]
    path = drift_path(means, scenes[0].target) if len(scenes) == 1 or not resident else None
    if path is None or min(views[0].following(path).shape) < SMALLEST_IMAGE * stride:
        return scenes
    followed = [view.following(path) for view in views]
    return _scenes(_surveyed(followed, background, still.transform), whole_scene)


def find_scenes(
    frames: PreparedFrames, whole_scene: bool = False, device: torch.device = CPU
) -> list[Scene]:
    """A scene for each target in screened `frames`, the clearest first, or one that has none.

    If a target is sharp against the bins, all their phases are viewed.
    """
    scenes = _at_stride(frames, 1, whole_scene, device)
    first = scenes[0]
    if frames.bin > 1 and (first.shares.sharp > SHARPEST * 0.75 or first.too_sharp()):
        scenes = _at_stride(frames, frames.bin, whole_scene, device)
        first = scenes[0]
    if first.target is not None and first.background is not None:
        _check_order(first, first.target, first.background)
    return scenes


def _when_present(scene: Scene, whole_scene: bool) -> Scene:
    """The scene in those frames that show its target."""
    frames, device = scene.frames.view.frames, scene.frames.view.device
    # The first view may have followed noise where the target was gone, so a second look follows.
    for _ in range(2):
        view, target = scene.frames.view, scene.target
        if target is None:
            break
        gone = absent_frames(view, target, scene.frames.survey.brightness, scene.light())
        if not gone.any() or np.count_nonzero(~gone) < policy.FEWEST_FRAMES:
            break
        kept = np.isin(frames.index, view.frames.index[~gone])
        shown = frames.only(kept, [policy.absence_finding(frames, ~kept)])
        found = [s for s in find_scenes(shown, whole_scene, device) if s.target is not None]
        distances = [math.dist(other.place, scene.place) for other in found]
        scene = found[np.argmin(distances)] if found else scene
    return scene


def scenes_to_shift(
    frames: PreparedFrames, whole_scene: bool = False, device: torch.device = CPU
) -> list[Scene]:
    """As `find_scenes`, for frames of any size that may not be screened yet. It refuses those whose
    targets cannot be shifted numerically."""
    policy.check_count(frames)
    if min(frames.shape[1:]) < SMALLEST_IMAGE:
        raise InputError(policy.TOO_SMALL.format(frames.name, *frames.shape[1:]))
    windows = None if whole_scene or frames.screened else target_windows(frames)
    scenes = []
    for part in (
        [frames] if windows is None else [frames.cropped(*w) for w in windows[:MOST_WINDOWS]]
    ):
        policy.check_count(part := screen(part, device=device), screened=True)
        scenes += [_when_present(s, whole_scene) for s in find_scenes(part, whole_scene, device)]
    found = [scene for scene in scenes if scene.target is not None]
    if found and found[0].too_sharp():
        raise InputError(policy.TOO_SHARP.format(frames.name))
    return [scene for scene in found if not scene.too_sharp()] or scenes[:1]


def _check_order(scene: Scene, target: Target, background: Background) -> None:
    view = scene.frames.view
    if scene.plain is not None and target.channel:
        streams = scene.frames, scene.plain
        frames, plain = (stream.survey.maps()[:, target.channel].mean(axis=0) for stream in streams)
    else:
        plain = background.ratio * view.averaged(background.mean)
        frames = plain + scene.light()
    if is_swapped(frames, plain, target.support):
        raise InputError(policy.SWAPPED.format(view.frames.name, background.frames.name))
