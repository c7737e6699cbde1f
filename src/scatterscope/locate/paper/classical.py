"""Maximum tracking and Gaussian fitting: (x, y) in pixels from the first pixel's centre."""

import torch
from torch.nn.functional import avg_pool2d

_ITERATIONS = 20


def brightest(frames: torch.Tensor) -> torch.Tensor:
    """The brightest pixel of each (frame, row, column) frame."""
    index = frames.flatten(1).argmax(1)
    return torch.stack([index % frames.shape[2], index // frames.shape[2]], 1).float()


def gaussian_centre(frames: torch.Tensor) -> torch.Tensor:
    """The least-squares fit of a exp(−|r − θ|² / 2w²) + c, by Levenberg–Marquardt."""
    count, height, width = frames.shape
    frames = frames - frames.flatten(1).median(1).values[:, None, None]
    frames = frames / frames.abs().amax((1, 2), keepdim=True).clamp(min=1e-30)
    smooth = avg_pool2d(frames[:, None], 5, 1, 2)[:, 0]
    peak = smooth.amax((1, 2))
    area = (smooth > peak[:, None, None] / 2).sum((1, 2)).clamp(min=4)
    start = [*brightest(smooth).T, (area / 4.36).log() / 2, peak, torch.zeros_like(peak)]
    columns, rows = (
        torch.arange(length, device=frames.device).to(frames) for length in (width, height)
    )

    def linearise(values: torch.Tensor) -> torch.Tensor:
        """The Gram matrix of the five derivatives and the residual."""
        x, y, log_width, amplitude, floor = values.T[:, :, None, None]
        spread = log_width.exp()
        across, down = (columns - x) / spread, (rows[:, None] - y) / spread
        shape = (-across.square() / 2).clamp(min=-20).exp() * (
            (-down.square() / 2).clamp(min=-20).exp()
        )
        spot = amplitude * shape
        terms = [spot * across / spread, spot * down / spread, spot * (across**2 + down**2)]
        stacked = torch.stack([*terms, shape, torch.ones_like(spot), frames - spot - floor], 1)
        return stacked.flatten(2) @ stacked.flatten(2).mT

    values = torch.stack(start, 1)
    low = values.new_tensor([-0.5, -0.5, -1, 0, -2])
    high = values.new_tensor([width - 0.5, height - 0.5, 6, 100, 2])
    gram, damping = linearise(values), values.new_full((count,), 1e-2)
    for _ in range(_ITERATIONS):
        curvature = gram[:, :5, :5]
        ridge = torch.diag_embed(curvature.diagonal(dim1=1, dim2=2) * damping[:, None] + 1e-9)
        step = torch.linalg.solve_ex(curvature + ridge, gram[:, :5, 5]).result.nan_to_num()
        trial = (values + step).clamp(low, high)
        trial_gram = linearise(trial)
        better = trial_gram[:, 5, 5] < gram[:, 5, 5]
        values = torch.where(better[:, None], trial, values)
        gram = torch.where(better[:, None, None], trial_gram, gram)
        damping = torch.where(better, damping / 3, damping * 5)
    return values[:, :2]


METHODS = {"maximum": brightest, "gaussian": gaussian_centre}
