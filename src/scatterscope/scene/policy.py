"""What a recording must offer, and what users are told where it falls short."""

from collections.abc import Sequence

import numpy as np

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.background import Background
from scatterscope.scene.shares import SlopeShares

FEWEST_FRAMES = 20

CONSTANT = (
    "{}: the frames are constant, so they show no noise to take a bound from. Give the single "
    "frames of a recording, not copies of one."
)
_MEASURE = "Measure the slope instead, with --minus, --plus and --step, or with --labels."
TOO_SMALL = (
    "{}: frames of {}×{} pixels are too small and undersampled for numerical shifts, which need "
    f"7×7. {_MEASURE}"
)
TOO_SHARP = (
    "{}: the target is too sharp to differentiate: its image changes within about a pixel. Magnify "
    "it until its σ is 0.9 pixels or more. If it is a faulty cluster of pixels, give --background "
    f"or --flat. {_MEASURE}"
)
SWAPPED = (
    "{}: the target shows in the background, {}, and not in the frames. Swap the two, or start "
    "--sequence with the stream of frame 0."
)
_BACKGROUND = "record frames without the target and give them as --background"
_WHOLE = "If everything in the frames moves together, add --whole-scene."
_NO_BOUND = {
    "no_target": (
        "Nothing stands out from the noise in the maps of mean, variance and local correlation, "
        "so there is no bound. Check that the target is in view, or record more frames."
    ),
    "static_background": (
        "The frames show structure that fills the field, like vignetting, a gain pattern or static "
        "speckle, and no target that stands well above it. Shifting it would give a false bound, "
        f"so there is none. If a target is there, {_BACKGROUND}. {_WHOLE}"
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


def check_count(frames: PreparedFrames, screened: bool = False) -> None:
    """Screening may leave a quarter fewer frames than must be given."""
    if len(frames) < FEWEST_FRAMES * (0.75 if screened else 1):
        left = "".join(f" {finding.message}" for finding in frames.findings) * screened
        raise InputError(
            f"{frames.name}: has {len(frames)} frames, too few for a bound. At least "
            f"{FEWEST_FRAMES} are needed.{left}"
        )


def repeat_finding(frames: PreparedFrames, period: int) -> Finding:
    message = (
        f"The noise of {frames.name} nearly repeats after {period:,} frames, as behind a rotating "
        f"diffuser, so its {len(frames):,} frames count as only that many. For more, move the "
        "diffuser sideways between turns."
    )
    return Finding("repeated_frames", message)


def misfit_findings(frames: PreparedFrames, places: np.ndarray, labelled: bool) -> list[Finding]:
    """Name the frames at `places`, which were left out because they do not fit the others."""
    if not len(places):
        return []
    numbers = ", ".join(map(str, frames.index[places[:8]])) + ", …" * (len(places) > 8)
    code, cause = "outlying_frames", "lie far outside the noise of the others"
    if labelled:
        code, cause = "stray_labels", "do not look like the others with such labels"
    message = f"Frames of {frames.name} that {cause}, {len(places):,} in all: {numbers}."
    return [Finding(code, message + " They were left out." + " Check their labels." * labelled)]


def sample_findings(frames: int, correlation_time: float, rough: bool = True) -> list[Finding]:
    """Say so if the frames are correlated, or so few that the estimate is `rough`."""
    effective, findings = frames / correlation_time, []
    if correlation_time > 1.25:
        message = (
            f"Frames are correlated over about {correlation_time:.3g} frames, so {frames:,} are "
            f"worth {effective:,.0f} independent ones. The interval allows for that, but averaging "
            "frames will gain less than √N. Record for longer, or more slowly."
        )
        findings.append(Finding("correlated_frames", message))
    if effective < 1000 and (rough or effective < 100 or correlation_time > 1.25):
        message = (
            f"The frames are worth {effective:,.0f} independent ones. More would narrow the "
            "interval and, if the noise is speckle, may show information that lowers the bound."
        )
        findings.append(Finding("few_frames", message))
    return findings


def refusal(code: str, places: Sequence[tuple[float, float]] = ()) -> Finding:
    """Why a target at the (x, y) `places` has no bound."""
    return Finding(code, _NO_BOUND[code].format(*(f"x = {x:.0f}, y = {y:.0f}" for x, y in places)))


def target_findings(
    shares: SlopeShares, background: Background | None, whole_scene: bool
) -> list[Finding]:
    findings = []
    if shares.at_rim > 0.01 and not whole_scene:
        message = (
            "The target reaches the edge of the frame. The bound holds for the part in view, and "
            "changes as the target moves. Centre the target, or widen the --region."
        )
        findings.append(Finding("target_at_edge", message))
    if shares.baseline > 0.03 and not (background and background.lit):
        message = (
            f"A smooth baseline under the target changes its squared slope by "
            f"{shares.baseline:.0%}. It was taken for vignetting and left out. If it is the "
            f"target's halo, the true bound is lower: {_BACKGROUND}."
        )
        findings.append(Finding("smooth_background", message))
    if background is not None and abs(background.ratio - 1) > 0.01:
        message = (
            f"The background's pattern is {background.ratio:.2f} times as strong in the frames as "
            "in its own recording, so it was scaled by that. Check that nothing else has changed."
        )
        findings.append(Finding("background_rescaled", message))
    return findings
