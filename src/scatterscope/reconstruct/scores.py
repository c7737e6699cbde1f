"""Scores of (image, row, column) predictions against objects, both from 0 to 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from scatterscope.core.digits import listing
from scatterscope.core.findings import Finding
from scatterscope.reconstruct.objects import standardised

CALIBRATION_BINS = 15
#: A PCC that leads the mean object's by less than this shows no reconstruction.
NO_BETTER = 0.03


def pcc(predicted: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
    """The Pearson correlation of each pair. A uniform prediction scores 0."""
    return (standardised(predicted) * standardised(objects)).sum(1)


def expectation(confidence: np.ndarray) -> str:
    """Frames' expected PCCs, in words that can end a summary's first row."""
    words = f"with an expected correlation to the truth of {np.median(confidence):.2f}"
    return f"{words} (median; lowest {confidence.min():.2f})" if len(confidence) > 1 else words


def no_better_finding(groups: Sequence[Mapping[str, Any]]) -> list[Finding]:
    """Name each group of frames whose PCC does not clearly lead its baseline."""
    failed = [
        f'"{group["group"]}" (PCC {group["pcc"]:.2f} against {group["baseline_pcc"]:.2f})'
        for group in groups
        if group["pcc"] < group["baseline_pcc"] + NO_BETTER
    ]
    if not failed:
        return []
    remedy = (
        "Check that each frame is paired with its own object, and that training had enough pairs "
        "like these."
        if len(failed) == len(groups)
        else "Use the model only where it scores well, or train on pairs that cover the rest too."
    )
    message = (
        f"The model does no better than ignoring the frame for {listing(failed)}. Do not trust its "
        f"pictures of such frames, whatever their confidence. {remedy}"
    )
    return [Finding("no_better_than_mean", message)]


def jaccard(predicted: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
    """Intersection over union of the pixels above one half."""
    ours, theirs = predicted > 0.5, objects > 0.5
    return (ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2)).clamp(1)


def ssim(predicted: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
    """Structural similarity (Wang et al., doi:10.1109/TIP.2003.819861), in 7×7 uniform windows."""
    window = [min(7, side) for side in objects.shape[1:]]
    x, y = predicted.expand_as(objects), objects
    moments = F.avg_pool2d(torch.stack([x, y, x * x + y * y, x * y], 1), window, stride=1)
    mean_x, mean_y, squares, product = moments.unbind(1)
    unbiased = window[0] * window[1] / (window[0] * window[1] - 1)
    means = mean_x**2 + mean_y**2
    variances, covariance = unbiased * (squares - means), unbiased * (product - mean_x * mean_y)
    luminance = (2 * mean_x * mean_y + 0.01**2) / (means + 0.01**2)
    return (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean((1, 2))


def reliability(predicted: torch.Tensor, objects: torch.Tensor) -> torch.Tensor:
    """(image, 3, bin): pixels, summed prediction and summed truth, by bins of the prediction."""
    ours, theirs = predicted.flatten(1).double(), objects.flatten(1).double()
    bins = (ours * CALIBRATION_BINS).long().clamp(0, CALIBRATION_BINS - 1)
    empty = ours.new_zeros(len(ours), CALIBRATION_BINS)
    sums = [empty.scatter_add(1, bins, v) for v in (torch.ones_like(ours), ours, theirs)]
    return torch.stack(sums, 1)


def calibration_error(table: torch.Tensor) -> float:
    """The mean gap between predicted probability and observed frequency, from `reliability`."""
    pixels, predicted, observed = table.sum(0)
    return float((predicted - observed).abs().sum() / pixels.sum())
