"""What a recording must offer, and what users are told where it falls short."""

from collections.abc import Sequence

import numpy as np

from scatterscope.core.digits import number
from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.background import Background
from scatterscope.scene.shares import SlopeShares

FEWEST_FRAMES = 20
#: An effect on less than this share of J moves the bound by under 3%, and is worth no finding.
TRIFLE = 0.06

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
_BACKGROUND = "record lit frames without the target and give them as --background"
_AGAIN = "record the --background again, with the same light and alignment as the frames"
_WHOLE = "If everything in the frames moves together, add --whole-scene."
_NO_BOUND = {
    "no_target": (
        "Nothing stands out from the noise in the maps of mean, variance and local correlation, "
        "so there is no bound. Check that the target is in view, or record more frames."
    ),
    "static_background": (
        "The frames show structure that fills the field, like vignetting, a gain pattern or static "
        "speckle, and no target that stands well above it. Shifting it would give a false bound, "
        f"so there is none. If a target is there, {{remedy}}. {_WHOLE}"
    ),
    "clipped_target": (
        "The target's image is cut off at the camera's highest or lowest value, as at {}. A shift "
        "cannot be computed across that edge, so there is no bound. Lower the exposure, or raise "
        "the black level. Or measure the slope, with --minus, --plus and --step, or with --labels."
    ),
    "target_at_edge": (
        "The only structure lies at the frame's edge, at {}, where a target cannot be told from "
        "vignetting, so there is no bound. Record it with more room around it."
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


def _numbers(frames: PreparedFrames, places: np.ndarray) -> str:
    return ", ".join(map(str, frames.index[places[:8]])) + ", …" * (len(places) > 8)


def absence_finding(frames: PreparedFrames, absent: np.ndarray) -> Finding:
    places = np.flatnonzero(absent)
    gaps = np.diff(frames.index[places])
    regular = bool(len(gaps) > 8 and gaps.max() > 1 and (gaps[2:] == gaps[:-2]).all())
    message = (
        f"The target is absent from {len(places):,} of the {len(frames):,} frames of "
        f"{frames.name}: {_numbers(frames, places)}. The bound is for the others."
    )
    advice = " If the camera takes turns between several streams, name them with --sequence."
    return Finding("target_absent", message + advice * regular)


def misfit_findings(frames: PreparedFrames, places: np.ndarray, labelled: bool) -> list[Finding]:
    """Name the frames at `places`, which were left out because they do not fit the others."""
    if not len(places):
        return []
    numbers = _numbers(frames, places)
    code, cause = "outlying_frames", "lie far outside the noise of the others"
    if labelled:
        code, cause = "stray_labels", "do not look like the others with such labels"
    message = f"Frames of {frames.name} that {cause}, {len(places):,} in all: {numbers}."
    return [Finding(code, message + " They were left out." + " Check their labels." * labelled)]


def sample_findings(frames: int, correlation_time: float, rough: bool = True) -> list[Finding]:
    """Say so if the frames are correlated, or so few that the estimate is `rough`."""
    effective, findings = frames / correlation_time, []
    if correlation_time > 2:
        message = (
            f"Frames are correlated over about {number(correlation_time, digits=2)} frames, so "
            f"{frames:,} are worth {effective:,.0f} independent ones. The interval allows for "
            "that, but averaging frames will gain less than √N."
        )
        findings.append(Finding("correlated_frames", message))
    if effective < 1000 and (rough or effective < 100):
        message = (
            f"There are only {effective:,.0f} independent frames. More would narrow the interval "
            "and, if the noise is speckle, may show information that lowers the bound."
        )
        findings.append(Finding("few_frames", message))
    return findings


def background_remedy(background: Background | None) -> str:
    return _AGAIN if background is not None and background.lit else _BACKGROUND


def refusal(
    code: str, background: Background | None, places: Sequence[tuple[float, float]] = ()
) -> Finding:
    """Why a target at the (x, y) `places` has no bound."""
    named = (f"x = {x:.0f}, y = {y:.0f}" for x, y in places)
    message = _NO_BOUND[code].format(*named, remedy=background_remedy(background))
    return Finding(code, message, "warning")


def target_findings(
    shares: SlopeShares, background: Background | None, whole_scene: bool
) -> list[Finding]:
    findings = []
    if shares.at_rim > TRIFLE / 3 and not whole_scene:
        message = (
            "The target reaches the edge of the frame. The bound holds for the part in view, and "
            "changes as the target moves. Record it with more room around it."
        )
        findings.append(Finding("target_at_edge", message))
    if shares.baseline > TRIFLE and not (background and background.lit):
        message = (
            "Smooth light under the target was taken for uneven illumination, and left out. If it "
            f"is the target's own halo, the true bound is lower: {_BACKGROUND}."
        )
        findings.append(Finding("smooth_background", message))
    # A small change matters only where the pattern is steeper than the target.
    if background is not None and abs(background.ratio - 1) * max(shares.pattern, 1) ** 0.5 > 0.15:
        message = (
            f"The background's pattern is {background.ratio:.2f} times as strong in the frames as "
            "in its own recording, so it was scaled by that. Check that nothing else has changed."
        )
        findings.append(Finding("background_rescaled", message))
    return findings
