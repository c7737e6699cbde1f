"""Ridge regression from the speckle to the object: the baseline for a medium that stays put."""

from typing import Self

import torch

from scatterscope.reconstruct.examples import Examples
from scatterscope.reconstruct.features import Features, Sensor, take
from scatterscope.reconstruct.member import Member
from scatterscope.reconstruct.objects import Shape, resize, shrunk, standardised
from scatterscope.reconstruct.scores import pcc

#: Frames and objects have at most this many pixels along a side here.
GRID = 64
#: In units of the mean diagonal of the smaller of XᵀX and XXᵀ.
PENALTIES = (0.01, 0.1, 1.0, 10.0)


def _regressors(features: Features) -> torch.Tensor:
    """The speckle's amplitude, which is nearer than its intensity to linear in the object."""
    side = min(GRID, features["small"].shape[1])
    return standardised(resize(features["small"], (side, side)).sqrt())


class Ridge(Member):
    """object = intercept + regressors · weights."""

    weights: torch.Tensor
    intercept: torch.Tensor
    penalty: torch.Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        for name in ("weights", "intercept", "penalty"):
            self.register_buffer(name, torch.empty(0))

    @classmethod
    def new(cls, sensor: Sensor, canvas: Shape) -> Self:
        return cls(shrunk(canvas, GRID))

    def learnt_values(self) -> int:
        return self.weights.numel()

    def latent(self, features: Features) -> torch.Tensor:
        return _regressors(features) @ self.weights + self.intercept

    def forward(self, features: Features, blocked: str | None = None) -> torch.Tensor:
        return self.latent(features).view(-1, *self.shape).clamp(0, 1)

    def fit(
        self, examples: Examples, held_out: Examples | None, trainer: object, earlier: Self | None
    ) -> None:
        """Choose the penalty on `held_out`, or keep the last. Weights shrink to `earlier`'s."""
        device, small = self.weights.device, {"small": examples.features["small"]}
        chunks = torch.arange(len(examples)).split(256)
        x = torch.cat([_regressors(take(small, rows, device)) for rows in chunks])
        y = torch.cat([resize(examples.truth(rows), self.shape).flatten(1) for rows in chunks])
        mean_x, mean_y = x.mean(0), y.to(device).mean(0)
        x, y = x.sub_(mean_x), y.to(device) - mean_y
        start = x.new_zeros(x.shape[1], y.shape[1]) if earlier is None else earlier.weights
        y = y if earlier is None else y - x @ start
        few = len(x) < x.shape[1]
        gram, right = (x @ x.T, y) if few else (x.T @ x, x.T @ y)

        def score(penalty: float) -> float:
            damped = gram + torch.eye(len(gram), device=device) * penalty * (
                gram.diag().mean() + 1e-6
            )
            solution = torch.cholesky_solve(right, torch.linalg.cholesky(damped))
            self.weights = start + (x.T @ solution if few else solution)
            self.intercept, self.penalty = mean_y - mean_x @ self.weights, x.new_tensor(penalty)
            if held_out is None:
                return 0.0
            predicted = self(take({"small": held_out.features["small"]}, slice(None), device))
            return float(pcc(predicted.cpu(), resize(held_out.truth(), self.shape)).mean())

        score(float(self.penalty) if held_out is None else max(PENALTIES, key=score))
