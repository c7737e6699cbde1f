"""From the outputs of a model's members to calibrated pixels and a confidence."""

import numpy as np
import scipy.optimize
import scipy.special
import torch
from torch import nn

from scatterscope.reconstruct.objects import blurred
from scatterscope.reconstruct.scores import pcc

#: Widths of blur to try, as shares of the objects' side.
BLURS = (0.0, 0.01, 0.015, 0.02, 0.025)
Outputs = dict[str, torch.Tensor]


def _terms(mixed: torch.Tensor) -> torch.Tensor:
    """The logit can only be sharpened or softened. The linear term also serves ridge's output."""
    return torch.stack([mixed.logit(1e-4), mixed - 0.5, torch.ones_like(mixed)], -1)


def sharpness(probabilities: torch.Tensor) -> torch.Tensor:
    """The PCC that calibrated probabilities p expect with their object: √(var p / p̄(1 − p̄))."""
    variance, mean = torch.var_mean(probabilities, (1, 2), correction=0)
    return (variance / (mean * (1 - mean)).clamp(1e-9)).sqrt()


class Blend(nn.Module):
    """A weighted mean of the members, a blur for their error of place, and a calibration."""

    calibration: torch.Tensor
    optimism: torch.Tensor
    blur: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        #: The share of each member that has one.
        self.members: dict[str, float] = {}
        self.register_buffer("calibration", torch.tensor([1.0, 0.0, 0.0]))
        self.register_buffer("optimism", torch.tensor(1.0))
        self.register_buffer("blur", torch.tensor(0.0))

    def _mixed(self, outputs: Outputs) -> torch.Tensor:
        mean = torch.stack([share * outputs[name] for name, share in self.members.items()]).sum(0)
        return blurred(mean, float(self.blur))

    def forward(self, outputs: Outputs) -> tuple[torch.Tensor, torch.Tensor]:
        """Pixels, and each frame's expected PCC."""
        pixels = (_terms(self._mixed(outputs)) @ self.calibration).sigmoid()
        return pixels, (sharpness(pixels) / self.optimism).clamp(0, 1)

    def fit(self, outputs: Outputs, objects: torch.Tensor) -> None:
        """Fit to held-out frames. A member that would add little gets no share."""
        pixels = torch.from_numpy(np.random.default_rng(0).integers(objects.numel(), size=100_000))
        target = objects.flatten()[pixels].cpu().double().numpy()
        columns = torch.stack([output.flatten()[pixels] for output in outputs.values()], 1).cpu()
        shares = scipy.optimize.nnls((columns - columns.mean(0)).numpy(), target - target.mean())[0]
        shares = np.where(shares >= 0.15 * shares.max(), shares + 1e-9, 0)
        named = zip(outputs, (shares / shares.sum()).tolist(), strict=True)
        self.members = {name: share for name, share in named if share > 0}
        scores = {}
        for blur in BLURS:
            self.blur.fill_(blur * max(objects.shape[1:]))
            self._calibrate(outputs, pixels, target)
            scores[blur] = float(pcc(self(outputs)[0], objects).mean()), self.calibration.clone()
            if scores[blur][0] < max(score for score, _ in scores.values()):
                break
        blur = max(scores, key=lambda blur: scores[blur][0])
        self.blur.fill_(blur * max(objects.shape[1:]))
        self.calibration.copy_(scores[blur][1])
        calibrated = self(outputs)[0]
        self.optimism.copy_(
            sharpness(calibrated).mean() / pcc(calibrated, objects).mean().clamp(1e-3)
        )

    def _calibrate(self, outputs: Outputs, pixels: torch.Tensor, target: np.ndarray) -> None:
        terms = _terms(self._mixed(outputs).flatten()[pixels]).cpu().double().numpy()

        def cross_entropy(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logits = terms @ weights
            gradient = (scipy.special.expit(logits) - target) @ terms / len(target)
            return np.mean(np.logaddexp(0, logits) - target * logits), gradient

        # The bounds keep the map rising, and finite where every held-out pixel is right.
        bounds = [(0.02, 5), (0, 20), (-10, 10)]
        best = scipy.optimize.minimize(cross_entropy, [1.0, 0, 0], jac=True, bounds=bounds)
        self.calibration.copy_(torch.from_numpy(best.x))
