"""How far features magnify the error of the stencil that differentiates their maps."""

import numpy as np
import torch

#: Up to this `slope_doubt`, targets that really moved gave slopes within 3% of the computed ones.
MOST_DOUBT = 0.022


def slope_doubt(
    score: torch.Tensor, u: torch.Tensor, disagreement: np.ndarray, information: np.ndarray
) -> float:
    """The share of its slope that a (sample, [x, y]) `score` of `u` may owe to stencil errors.

    Smooth speckle has hardly any noise at the pixel scale, so a score can weight that scale heavily
    and turn a small error into much false information. A score that amplifies nothing cannot.
    """
    shares = [0.0]
    for axis in np.flatnonzero(information > 0):
        (response,) = torch.autograd.grad(score[:, axis].sum(), u, retain_graph=True)
        # Products of two halves of the samples leave out the noise of the mean response.
        first, second = (
            torch.stack([r.mean(0), (r * v).mean(0)])
            for r, v in zip(response.chunk(2), u.chunk(2), strict=True)
        )
        weights = (first * second).detach().cpu().numpy()
        if weights[0].sum() > 2 * information[axis]:
            shares.append(np.sqrt(max(0, (weights * disagreement[axis]).sum())) / information[axis])
    return float(max(shares))
