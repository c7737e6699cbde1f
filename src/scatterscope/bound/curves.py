"""The bounds along a scan, for the whole frame and for each of its targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from scatterscope.bound.information import Information
from scatterscope.bound.interval import Verdict, judge
from scatterscope.bound.result import Curve, TargetBound
from scatterscope.bound.scanned import ScanModel
from scatterscope.core.parallel import parallel_map
from scatterscope.core.progress import track
from scatterscope.scene.scan import fit_scan, scan_targets
from scatterscope.scene.targets import Target
from scatterscope.scene.view import View, Window

CURVE_POINTS = 41


@dataclass(frozen=True, eq=False)
class Scaling:
    """Turns J, for offsets in units of `spread` from `point`, into bounds."""

    names: Sequence[str]
    spread: np.ndarray
    point: np.ndarray | None

    def verdict(self, found: Information, kept: np.ndarray) -> Verdict:
        # Few steps can hide far more detail than their curvature shows.
        doubt, units = np.abs(1 - kept) / 2, self.spread * np.sqrt(kept)
        return judge(
            found.fit, found.allowance + 3 * doubt, found.excess + doubt, self.names, units
        )

    def points(self, model: ScanModel) -> np.ndarray:
        """Where the curve is taken, if there is one: with a single labelled parameter."""
        curved = self.point is not None and len(self.point) == 1
        return model.scan.points(CURVE_POINTS) if curved else np.zeros((0, 1))

    def curve(self, points: np.ndarray, along: list[Information], kept: np.ndarray) -> Curve | None:
        if not along or self.point is None:
            return None
        verdicts = [self.verdict(found, kept) for found in along]
        return Curve(
            tuple((self.point + points * self.spread)[:, 0].tolist()),
            tuple(verdict.crb[0] for verdict in verdicts),
            tuple(verdict.crb_interval[0] for verdict in verdicts),
        )


def target_bounds(
    model: ScanModel, scaling: Scaling, points: np.ndarray, view: View, whole: bool
) -> list[TargetBound]:
    """The bounds of each target that the model counts. If its pixels are the `whole` frame, a lone
    target's are left empty, since they are the frame's."""
    found = scan_targets(model.scan, model.noise, 0.0 if model.static is None else model.static)
    found = [pair for pair in found if model.counted[*np.round(pair[0].centre).astype(int)]]
    if whole and len(found) == 1:
        return [TargetBound(*view.position(*found[0][0].centre), (), ())]
    travel = model.effects.pixels_per_unit * np.ptp(model.scan.recording.offsets, axis=0)

    def bound(pair: tuple[Target, Window]) -> TargetBound:
        target, window = pair
        scan = fit_scan(model.scan.recording.crop(window, target.cell), screen=False)[0]
        own = ScanModel.fit(scan, None if model.static is None else model.static[window])
        verdict = scaling.verdict(own.at(own.origin).information, own.kept)
        # Targets that the scan carries along do not stay in their own part of the frame.
        stays = travel[model.effects.is_shift].sum() < min(scan.fitted.live.shape) / 4
        curve = scaling.curve(points, own.along(points) if stays else [], own.kept)
        return TargetBound(
            *view.position(*target.centre), verdict.crb, verdict.crb_interval, None, curve
        )

    with parallel_map(torch.device("cpu")) as spread:
        return list(track(spread(bound, found), "Fitting targets", len(found)))
