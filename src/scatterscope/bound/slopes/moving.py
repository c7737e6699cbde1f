"""The slope of a feature's mean map when the target moves, and nothing else does.

For a local map φ of the standardised frame u = (T − μ)/σ, with M = E φ(u),

    ∂θ E φ(u) = −∇M + E φ′(u) (∂θμ + u ∂θσ)/σ,    ∂θμ = −∇μ,  ∂θσ = −∇σ.

Only mean maps are differentiated. Interpolating a frame would change the law of its noise.
"""

import numpy as np
from scipy import ndimage

from scatterscope.bound.features.local_maps import MARGIN
from scatterscope.bound.features.maps import trim
from scatterscope.bound.slopes.interplay import find_interplay
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.background import decoys
from scatterscope.scene.bad_pixels import repair
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.derivative import gradient
from scatterscope.scene.targets import Target
from scatterscope.scene.view import Window


class MovingPart:
    """Differentiates maps of `window`, from which the background's own have been subtracted.

    `motion` is (parameter, [∂θμ/σ, ∂θσ/σ], row, column), and `taper` keeps the target's support.
    `trusted` marks the pixels of the network's maps that may serve as features.
    """

    def __init__(self, scene: Scene, target: Target, window: Window) -> None:
        survey, support = scene.frames.survey, target.support[window]
        self.bad, self.outside = scene.bad_pixels()[window], (target.clear & survey.live)[window]
        smooth = ndimage.gaussian_filter(support.astype(float), scene.frames.view.stride)
        self.taper = survey.live[window] * smooth
        # Maps of a neighbourhood nearly repeat the pointwise ones. Where the taper or a short
        # stencil made their slopes differ, the difference would pass for information.
        self.stride = step = scene.frames.view.stride
        whole = ndimage.binary_erosion(self.taper > 0.97, iterations=step, border_value=1)
        self.trusted = np.pad(trim(whole, (MARGIN + 2) * step), 2 * step)
        laws = np.stack([survey.mean, np.log(survey.deviation)])
        self.baseline, self.interplay = None, None
        if (background := scene.plain) is not None:
            # The background has taken the vignetting out, so a baseline would only be halo.
            laws -= [background.survey.mean, np.log(background.survey.deviation)]
            self.interplay = find_interplay(scene.frames, background, window, support)
        elif target.degree:
            small = 2 * support.size < target.support.size
            self.baseline = Baseline(target.clear[window], 2 if small else target.degree)
        self.motion = self._slope(laws[:, *window])
        self.motion[:, 0] /= repair(survey.deviation[window], self.bad)

    def _slope(self, maps: np.ndarray) -> np.ndarray:
        maps = repair(maps, self.bad)
        if self.baseline is not None:
            maps = maps - self.baseline(maps)
        slopes = gradient(maps)
        return (0 if self.interplay is None else self.interplay(slopes)) - slopes

    def slopes(self, mean: np.ndarray, rate: np.ndarray, margin: int) -> np.ndarray:
        """(set, parameter, channel, row, column) slope maps, from M and the chain rule's term.

        Set 0 is the target's. The others are decoys: the slope around the target, moved onto it.
        """
        padded = np.pad(mean, [(0, 0), (margin, margin), (margin, margin)], mode="edge")
        slope = trim(self._slope(padded), margin) + rate
        taper, outside = trim(self.taper, margin), trim(self.outside, margin)
        # The short stencils at the rim of such maps err, and are no sign of a static pattern.
        outside = np.pad(trim(outside, rim := min(margin, MARGIN * self.stride)), rim)
        sets = [slope]
        pairs = zip(decoys(outside), decoys(slope * outside), strict=True)
        for moved, decoy in pairs if self.outside.any() else []:
            covered = np.average(moved, weights=taper**2 + 1e-12)
            sets.append(decoy / np.sqrt(max(covered, 0.1)))
        return np.stack(sets) * taper
