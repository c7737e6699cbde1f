"""What a background shows of the light under a target: its static pattern, and vignetting."""

import numpy as np

from scatterscope.frames.binning import bin_frames
from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.shrinkage import denoised_images
from scatterscope.scene.view import View

#: A fall of the light that is smaller than this biases nothing.
_LEAST_FALL = 0.02


def mean_background(frames: PreparedFrames) -> np.ndarray | float:
    """What prepared `frames` have had taken off."""
    return (
        0.0
        if frames.background is None
        else bin_frames(frames.background.unbinned_mean, frames.bin)
    )


def ground_of(mean: np.ndarray, error: np.ndarray) -> np.ndarray | None:
    """The pattern in a background's `mean`, as far as it stands out of its `error`."""
    pattern = mean - mean.mean()
    smooth = Baseline(np.ones(mean.shape, bool), 2)(pattern)
    smooth *= np.sum((smooth / error) ** 2) > 30
    ground = smooth + error * denoised_images(((pattern - smooth) / error)[None])[0]
    return ground.astype(np.float32) if np.sum((ground / error) ** 2) > 30 else None


def vignetting_of(mean: np.ndarray, variance: np.ndarray, live: np.ndarray) -> np.ndarray | None:
    """The smooth fall of a background's light towards the edges, if it has one.

    The camera's offset is where the `variance` would vanish. Read noise puts that too low, so the
    fall is rather underrated, and a background without photon noise shows none.
    """
    smooth = Baseline(live, 4)(mean)
    (slope, level), covariance = np.polyfit(
        smooth[live] - smooth.max(), variance[live], 1, cov=True
    )
    rim = np.concatenate([smooth[[0, -1]].ravel(), smooth[:, [0, -1]].ravel()])
    falls = rim.mean() < smooth.mean() - 0.05 * np.ptp(smooth)
    # Static speckle has smooth parts by chance, and they do not dim the target.
    plain = np.var((mean - smooth)[live]) < np.var(smooth) + variance.mean() / 20
    if not (falls and plain and slope > 4 * np.sqrt(covariance[0, 0]) and level > 0):
        return None
    light = (1 + (smooth - smooth.max()) * slope / level).clip(0.05, 1)
    return light.astype(np.float32) if np.ptp(light) > _LEAST_FALL else None


def from_background(frames: PreparedFrames) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The ground and the vignetting that the background of screened `frames` shows."""
    if frames.background is None:
        return None, None
    mean, plain = np.asarray(mean_background(frames)), View.whole(frames.background).pilot()
    if len(plain) < 5:
        # The noise of so few frames is that of the darkest pixels with the target.
        noise = np.median(np.diff(View.whole(frames).pilot(), axis=0).std(axis=0)) / np.sqrt(2)
        return ground_of(mean, np.full(mean.shape, noise / np.sqrt(len(plain)) + 1e-9)), None
    variance, live = plain.var(axis=0, ddof=1), ~frames.bad_pixels
    smooth = Baseline(live, 2)(variance).clip(min=0.1 * variance.mean() + 1e-12)
    error = np.sqrt(smooth / len(frames.background))
    return ground_of(mean, error), vignetting_of(mean, variance, live) if np.ptp(mean) else None
