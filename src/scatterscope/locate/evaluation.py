"""Grading a table of positions against labels, beside the bound."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from scatterscope.core.errors import InputError
from scatterscope.core.findings import Finding
from scatterscope.core.results import DETAIL, Result
from scatterscope.locate.accuracy import (
    FEWEST_FRAMES,
    OUTLIER,
    assess,
    gross_count,
    gross_errors,
    gross_findings,
)
from scatterscope.locate.estimates import UNIT_ADVICE, Record, per_pixel
from scatterscope.locate.response import Affine, directions
from scatterscope.locate.wording import beside_bound, listed, shares, with_intervals

#: Slopes beyond these suggest that the labels are in another unit.
_LEAST_SLOPE, _MOST_SLOPE = 0.7, 1.5


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Evaluation(Result):
    """Figures are (x, y) pairs on the camera's axes, and `intervals` has their 95% [low, high].

    `spread` and `robust_spread` are corrected for the estimator's `slope`. `bias` is the mean
    error, and `rms_bias` that of each position, as an rms over positions. `coverage` is the share
    of errors within 1.96 σ. `affine` maps the labels, as given, to the estimates. All rows count,
    as they do for the bound, except in `spread_confident` and `rms_confident`.
    """

    kind: ClassVar[str] = "localisation"
    title: ClassVar[str] = "Localisation accuracy"

    unit: str | None
    frames: int
    confident_share: float
    spread: np.ndarray
    robust_spread: np.ndarray
    uncorrected_spread: np.ndarray
    slope: np.ndarray
    bias: np.ndarray
    rms_bias: np.ndarray
    rms: np.ndarray
    spread_confident: np.ndarray | None
    rms_confident: np.ndarray | None
    gross_errors: int
    outlier_rate: float
    coverage: np.ndarray | None
    crb: np.ndarray | None
    crb_interval: np.ndarray | None
    spread_over_crb: np.ndarray | None
    intervals: dict[str, np.ndarray]
    affine: dict[str, Any]
    positions: list[dict[Any, Any]]
    #: For each frame: its true position, its estimate, and its corrected residual.
    table: pd.DataFrame = field(metadata=DETAIL)

    def _pair(self, name: str, with_unit: bool = True) -> str:
        intervals: Any = self.crb_interval if name == "crb" else self.intervals[name]
        return with_intervals(
            "xy", getattr(self, name), intervals, [self.unit if with_unit else None] * 2
        )

    def summary(self) -> list[tuple[str, str]]:
        units = [self.unit] * 2
        answer = listed("xy", self.spread, units) + beside_bound(self.spread_over_crb)
        if self.gross_errors:
            answer = (
                f"{listed('xy', self.robust_spread, units)}, apart from "
                f"{gross_count(self.gross_errors, self.frames)}. With those it is {answer}"
            )
        rows = [
            ("Precision in one frame", f"{answer}."),
            ("Frames", f"{self.frames:,} at {len(self.positions)} positions; 95% intervals follow"),
            ("Spread at one position", self._pair("spread")),
            ("The same without outliers", self._pair("robust_spread")),
        ]
        if self.crb is not None:
            rows += [
                ("Bound", self._pair("crb")),
                ("Spread / bound", self._pair("spread_over_crb", False)),
            ]
        low, high = self.intervals["outlier_rate"]
        rows += [
            ("Rms error", self._pair("rms")),
            ("Mean error", self._pair("bias")),
            ("Systematic error, rms", self._pair("rms_bias")),
            ("Slope against the labels", self._pair("slope", False)),
            (f"Beyond {OUTLIER:g} σ", f"{self.outlier_rate:.2%} ({low:.2%} to {high:.2%})"),
            ("Labels on the camera", self.affine["description"]),
        ]
        if self.confident_share < 1:
            rows.append(("Confident", f"{self.confident_share:.1%} of the rows; all were graded"))
        if self.confident_share < 1 and self.rms_confident is not None:
            rows += [
                ("Their spread alone", self._pair("spread_confident")),
                ("Their rms error alone", self._pair("rms_confident")),
            ]
        if self.coverage is not None:
            rows.append(("Within 1.96 σ", f"{shares('xy', self.coverage)}; 95% is right"))
        return rows


def _align(
    estimates: np.ndarray, labels: np.ndarray, affine: Affine, source: Record | None
) -> tuple[np.ndarray, bool, list[Finding]]:
    """The labels on the camera's axes, and whether their scale is independent of the estimates."""
    true, findings, trusted = labels @ affine.turn.T if affine.turned else labels, [], True
    gain = float(np.sqrt(affine.gains.prod()))
    pixel = per_pixel(source) if source else 1.0
    if affine.turned:
        message = f"On the camera the labels are {affine}. They were turned onto the camera's axes."
        findings.append(Finding("labels_turned", message))
    if not affine.follows:
        message = (
            "The estimates do not clearly follow the labels, so the spread cannot be corrected for "
            "their slope. Check that the two tables belong together, or move the target further."
        )
        return true, False, [Finding("no_response", message)]
    if abs(math.log(gain / pixel)) < min(0.1, abs(math.log(gain)) / 3):
        message = f"The labels are in camera pixels, and were multiplied by {pixel:.4g} µm."
        true, findings = true * pixel, [*findings, Finding("labels_in_pixels", message)]
    elif gain > _MOST_SLOPE:
        message = (
            f"The estimates move {gain:.4g} times as far as the labels, which were rescaled. "
            "Any shrinkage is then hidden, so there is no ratio to the bound. " + UNIT_ADVICE
        )
        true, trusted, findings = true * gain, False, [*findings, Finding("label_unit", message)]
    elif gain < _LEAST_SLOPE:
        message = (
            f"The estimates move only {gain:.3g} times as far as the labels. That was taken for "
            "shrinkage, and the spread raised to match. " + UNIT_ADVICE
        )
        findings.append(Finding("shrinkage", message))
    offset = (estimates - true).mean(0)
    if np.linalg.norm(offset) > 3 * (estimates - true).std(0).max():
        message = (
            "The estimates are offset from the labels by x {:.4g}, y {:.4g}. That was taken for a "
            "different zero, and left out of the bias and the rms error.".format(*offset)
        )
        true, findings = true + offset, [*findings, Finding("labels_offset", message)]
    return true, trusted, findings


def _steps(record: Record) -> dict[str, Any]:
    preparation = record["preparation"]
    return {
        "frame size": preparation.get("frame_shape"),
        "region": preparation.get("region"),
        "bin": preparation.get("bin"),
        "flat field": "flat" in preparation,
        "background": "background" in preparation,
    }


def _order(bound: Record) -> list[int]:
    """The places of x and y among a bound's parameters."""
    names = [str(name).lower() for name in bound["parameters"]]
    if not {"x", "y"} <= set(names) and len(names) != 2:
        raise InputError(f"The bound is on {', '.join(names)}, but one on x and y is needed.")
    return [names.index("x"), names.index("y")] if {"x", "y"} <= set(names) else [0, 1]


def _bound(bound: Record, source: Record | None) -> tuple[np.ndarray, np.ndarray, list[Finding]]:
    """The bound on x and y and its interval, in the estimates' unit. NaN where there is none."""
    order = _order(bound)
    crb = np.array([bound["crb"][index] for index in order], float)
    interval = np.array([bound["crb_interval"][index] or [None, None] for index in order], float)
    if source is None:
        message = (
            "The table has no record of how it was made. It was taken to be in the bound's unit "
            f"({bound['unit']}), and from frames prepared like the bound's."
        )
        return crb, interval, [Finding("preparation_unknown", message)]
    ours, theirs, factor = _steps(source), _steps(bound), 1.0
    if source["unit"] != bound["unit"]:
        if bound["unit"] not in ("px", "um") or ours["frame size"] != theirs["frame size"]:
            raise InputError(
                f"The bound is in {bound['unit']} and the positions in {source['unit']}. Give both "
                "commands the same --pixel-size and --magnification."
            )
        factor = per_pixel(source) / per_pixel(bound)
    elif ours["frame size"] == theirs["frame size"] and source["unit"] == "um":
        ours["µm per pixel"], theirs["µm per pixel"] = (
            round(per_pixel(r), 6) for r in (source, bound)
        )
    differences = [
        f"{key} {theirs[key]}, here {ours[key]}" for key in ours if ours[key] != theirs[key]
    ]
    message = (
        f"The bound was computed on differently prepared frames ({'; '.join(differences)}), so it "
        "is not the limit for these positions. Compute it with the model's options."
    )
    findings = [Finding("different_preparation", message)] if differences else []
    return crb * factor, interval * factor, findings


def _with_motion(
    bound: Record, crb: np.ndarray, interval: np.ndarray, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Finding]]:
    """The bound against the target's mean position, if its own motion is in the `spread`."""
    own = np.array(bound["crb"], float)
    try:
        factor = np.array(bound.get("crb_with_motion") or own, float).reshape(own.shape) / own
    except (TypeError, ValueError) as error:
        raise InputError(
            "The bound's crb_with_motion is malformed. Give it as it was written."
        ) from error
    factor = np.nan_to_num(factor[_order(bound)], nan=1.0)
    # Labels that show the motion leave a spread that lies nearer to the bound without it.
    if factor.max() < 1.02 or np.sum(spread**2) < np.sum(crb**2 * (1 + factor**2) / 2):
        return crb, interval, []
    message = (
        "The target moves by itself, and the labels do not show that. So the bound here is "
        f"the one with that motion, {factor.mean():.3g} times that for the position in each frame."
    )
    return crb * factor, interval * factor[:, None], [Finding("bound_with_motion", message)]


def _not_confident(confident: np.ndarray) -> list[Finding]:
    message = (
        f"{np.sum(~confident):,} of {len(confident):,} rows are not confident. They were graded "
        "with the rest, since the bound is for all frames."
    )
    return [Finding("not_confident", message)] * bool(confident.mean() < 0.99)


def evaluate(
    estimates: np.ndarray,
    labels: np.ndarray,
    sigma: np.ndarray | None = None,
    source: Record | None = None,
    bound: Record | None = None,
    confident: np.ndarray | None = None,
) -> Evaluation:
    """Grade (frame, 2) estimates. `source` is the record of their making, `bound` the bound's."""
    if len(labels) < FEWEST_FRAMES:
        raise InputError(
            f"{len(labels)} frames are too few to grade. Give at least {FEWEST_FRAMES}."
        )
    affine = Affine.fit(estimates, labels)
    true, trusted, findings = _align(estimates, labels, affine, source)
    accuracy, gross = assess(estimates, true), gross_errors(estimates - true, sigma)
    sure = np.ones(len(true), bool) if confident is None else confident
    findings += _not_confident(sure) + gross_findings(gross)
    # A slope is known only along an axis on which the target moved.
    measured = np.linalg.norm(directions(true), axis=0) > 0.7
    if not measured.all():
        message = (
            f"The labels do not move along {' or '.join(np.array(['x', 'y'])[~measured])}, so the "
            "slope there is unknown, and the spread has no correction and no ratio to the bound. "
            "Move the target along both axes."
        )
        findings.append(Finding("slope_unknown", message))
    crb = crb_interval = ratio = None
    intervals = dict(accuracy.intervals)
    if bound is not None:
        crb, crb_interval, notes = _bound(bound, source)
        crb, crb_interval, moved = _with_motion(
            bound, crb, crb_interval, accuracy.overall["spread"]
        )
        usable = np.where(measured & trusted, 1, np.nan)
        ratio = accuracy.overall["spread"] / crb * usable
        # The two intervals are independent, so their relative widths add in quadrature.
        widths = np.hypot(
            intervals["spread"] / accuracy.overall["spread"][:, None] - 1,
            np.nan_to_num(crb[:, None] / crb_interval[:, ::-1] - 1),
        )
        intervals["spread_over_crb"] = (ratio[:, None] * (1 + widths * [-1, 1])).clip(min=0)
        findings += notes + moved
        if (intervals["spread"][:, 1] * usable < crb_interval[:, 0]).any():
            message = (
                "The spread lies below the bound by more than their intervals allow. Either the "
                "two come from different frames, the test frames are shifted copies or were "
                "trained on, the estimates lock to the test positions, or the bound is too high."
            )
            findings.append(Finding("beats_bound", message))
    figures: dict[str, Any] = accuracy.overall | {"spread_confident": None, "rms_confident": None}
    if sure.sum() >= FEWEST_FRAMES:
        alone = accuracy if sure.all() else assess(estimates[sure], true[sure])
        for name in ("spread", "rms"):
            figures[f"{name}_confident"] = alone.overall[name]
            intervals[f"{name}_confident"] = alone.intervals[name]
    columns = ["true_x", "true_y", "x", "y", "residual_x", "residual_y"]
    return Evaluation(
        unit=(source or bound or {}).get("unit"),
        frames=len(true),
        confident_share=float(sure.mean()),
        gross_errors=int(gross.sum()),
        **figures,
        coverage=None if sigma is None else (np.abs(estimates - true) <= 1.96 * sigma).mean(0),
        crb=crb,
        crb_interval=crb_interval,
        spread_over_crb=ratio,
        intervals=intervals,
        affine={
            "matrix": affine.matrix,
            "offset": affine.offset,
            "rotation_degrees": affine.degrees,
            "mirrored": affine.mirrored,
            "description": str(affine),
        },
        positions=accuracy.positions.to_dict("records"),
        table=pd.DataFrame(np.hstack([true, estimates, accuracy.residuals]), columns=columns),
        findings=tuple(findings),
        preparation=source["preparation"] if source else {},
    )
