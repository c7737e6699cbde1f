"""What a blind reconstruction could not do, frame by frame."""

from collections.abc import Sequence

import pandas as pd

from scatterscope.core.findings import Finding
from scatterscope.reconstruct.blind.images import Recovery, symmetry

#: An image this like its own half turn has no way up to get wrong.
SYMMETRIC = 0.95
#: Under this share of black images, the run as a whole has succeeded.
FEW = 0.1

_MESSAGES = {
    "not_speckle": (
        "there are too few grains, or their brightness is not distributed as speckle's is. The "
        "image is black. {region}"
    ),
    "no_object": (
        "the speckle is that of a point, a plain patch of light or noise. Either there is no "
        "object, or it is too fine, too complex or too large to leave a trace. The image is "
        "black. Check that the camera resolves the grains and is not saturated, or show a "
        "smaller or sparser object."
    ),
    "not_recovered": (
        "the speckle holds structure, but no one object explains it reliably, so the image is "
        "black. The object may be too large or too complex for the frame, or wider than the memory "
        "effect. Record more grains or more light, or show a smaller or sparser object."
    ),
    "detail_unresolved": (
        "there are too few grains to show fine detail. Thin lines come out wider than they are, "
        "and close strokes can merge into a patch. The confidence allows for that. Record more "
        "grains, with a larger frame."
    ),
    "half_turn_unknown": (
        "the object fits about as well when turned by 180°, so the image may be upside down."
    ),
}


def _named(numbers: list[int], total: int) -> str:
    if total == 1:
        return "this frame"
    listed = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
    return f"{len(numbers):,} frames ({listed})" if len(numbers) > 1 else f"frame {listed}"


def _codes(outcome: str, found: Recovery | str) -> list[str]:
    if isinstance(found, str) or outcome != "recovered":
        return [outcome]
    turnable = not found.upright and symmetry(found.image) < SYMMETRIC
    return ["detail_unresolved"] * (not found.resolved) + ["half_turn_unknown"] * turnable


def findings_of(
    table: pd.DataFrame, found: Sequence[Recovery | str], cropped: bool
) -> list[Finding]:
    """What the user must know of the frames in `table`. `cropped` frames had a region."""
    codes = [_codes(outcome, each) for outcome, each in zip(table["outcome"], found, strict=True)]
    region = "Widen or move the region." if cropped else "Choose even speckle with --region."
    findings = []
    for code, text in _MESSAGES.items():
        if numbers := [n for n, own in zip(table["frame"], codes, strict=True) if code in own]:
            message = f"In {_named(numbers, len(table))}, {text.format(region=region)}"
            findings.append(Finding(code, message, "caution" * (len(numbers) < FEW * len(table))))
    return findings
