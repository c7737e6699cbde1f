"""The paper's bias correction (its section S4.4): a spline B(x, y) through the mean errors."""

import numpy as np
import torch
from scipy.interpolate import BSpline
from torch import nn
from torch.nn.functional import grid_sample

_PIECES = 5
_TABLE = 65


def _basis(values: np.ndarray) -> np.ndarray:
    """Cubic B-splines on −1 to 1."""
    knots = np.pad(np.linspace(-1, 1, _PIECES + 1), 3, "edge")
    return BSpline.design_matrix(values.astype(float).clip(-1, 1), knots, 3).toarray()


def _design(true: torch.Tensor) -> np.ndarray:
    x, y = (_basis(values) for values in true.T.numpy())
    return (y[:, :, None] * x[:, None, :]).reshape(len(true), -1)


def scatter_about_bias(true: torch.Tensor, errors: torch.Tensor) -> float:
    """The standard deviation of `errors` at one position, averaged over x and y.

    `true` is within ±1. As in the paper, it is not corrected for the estimates' slope.
    """
    design = _design(true)
    basis, strengths, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, strengths > 1e-9 * strengths[0]]
    residuals = errors.numpy() - basis @ (basis.T @ errors.numpy())
    return float(np.sqrt((residuals**2).sum(0) / (len(true) - basis.shape[1])).mean())


class BiasSpline(nn.Module):
    """The mean error at each position within ±`reach`, held as a table."""

    table: torch.Tensor

    def __init__(self, reach: float) -> None:
        super().__init__()
        self.reach = reach
        self.register_buffer("table", torch.zeros(1, 2, _TABLE, _TABLE))

    def fit(self, true: torch.Tensor, estimated: torch.Tensor) -> None:
        """Fit to estimates on frames that were kept from training."""
        weights = np.linalg.lstsq(_design(true / self.reach), (estimated - true).numpy())[0]
        nodes = _basis(np.linspace(-1, 1, _TABLE))
        table = nodes @ weights.T.reshape(2, nodes.shape[1], -1) @ nodes.T
        self.table.copy_(torch.from_numpy(table))

    def forward(self, estimated: torch.Tensor) -> torch.Tensor:
        """The positions θ for which θ + B(θ) is the estimate."""
        position = estimated
        for _ in range(4):
            where = position[None, None] / self.reach
            bias = grid_sample(self.table, where, padding_mode="border", align_corners=True)
            position = estimated - bias[0, :, 0].T
        return position
