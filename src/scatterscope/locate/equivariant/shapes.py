"""The few dozen shapes that templates are made of, all derived from the target's mean image.

A template with a free value in every pixel learns whatever stays put in the training frames: even
after the background is subtracted, static speckle remains in each pixel's noise. Functions of the
target's own image cannot draw that pattern, and need few frames.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage

from scatterscope.locate.maps import Resident

_KNEES = (0.01, 0.03, 0.1, 0.3, 1.0)


def _blur(image: np.ndarray, width: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, width, mode="nearest")


def denoised(halves: np.ndarray, clear: np.ndarray | None) -> np.ndarray:
    """The mean of two halves of the frames, less the detail that does not stand out.

    At each scale, detail must exceed the halves' difference, and the pattern in the `clear` pixels.
    """
    mean, noise = halves.mean(0), (halves[0] - halves[1]) / 2
    image = _blur(mean, 2.8)
    for fine, coarse in pairwise((0, 0.7, 1.4, 2.8)):
        detail, doubt = (_blur(values, fine) - _blur(values, coarse) for values in (mean, noise))
        pattern = 0 if clear is None else 1.48 * np.median(np.abs(detail[clear]))
        floor = np.maximum(pattern**2, _blur(doubt**2, 2 * coarse + 1))
        image += detail * (1 - 3 * floor / (_blur(detail**2, 1.5 * coarse) + 1e-300)).clip(min=0)
    return image


def _family(image: np.ndarray) -> list[np.ndarray]:
    """Saturating functions of the image, as likelihoods have, and filters that whiten speckle."""
    image = image / np.abs(image).max()
    functions = [image, image**2, *(image / (np.abs(image) + knee) for knee in _KNEES)]
    halos = [_blur(image, width) for width in (1.5, 3)]

    def bend(values: np.ndarray, axis: int) -> np.ndarray:
        return ndimage.convolve1d(values, [1, -2, 1], axis)

    return [
        np.ones_like(image),
        *(_blur(values, width) for values in functions for width in (0, 0.6, 1, 2)),
        *(halo / (np.abs(halo) + knee) for halo in halos for knee in _KNEES[1::2]),
        *(bend(bend(values, 0), 1) for values in functions),
        *(bend(values, 0) - bend(values, 1) for values in functions[::2]),
    ]


def _orthonormal(maps: np.ndarray, faintest: float) -> tuple[torch.Tensor, torch.Tensor]:
    rows = maps.reshape(len(maps), -1)
    rows = rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    kept = sizes > faintest * sizes[0]
    basis = basis[kept].reshape(-1, *maps.shape[1:])
    return torch.from_numpy(basis).float(), torch.from_numpy(sizes[kept] / sizes[0]).float()


@dataclass(frozen=True, eq=False)
class Shapes(Resident):
    """Orthonormal (shape, row, column) maps.

    `templates` fade out at the edges and sum to zero, so that neither a level nor a gradient of
    light moves an estimate. `weights` fall as they get more intricate. `target` spans all that
    the target can put into a mean map: the rest of such a map is static.
    """

    templates: torch.Tensor
    weights: torch.Tensor
    target: torch.Tensor

    @classmethod
    def of(cls, image: np.ndarray) -> "Shapes":
        """The shapes for a target whose image, on a ground of zero, is `image`."""
        family = np.array(_family(image))
        fades = []
        for size in image.shape:
            inward = np.minimum(np.arange(size), np.arange(size)[::-1]) + 0.5
            fades.append(np.sin(np.pi / 2 * (inward / max(2, size / 7)).clip(max=1)) ** 2)
        window = np.outer(*fades)
        levels = np.average(family[1:], axis=(1, 2), weights=window)
        templates, weights = _orthonormal((family[1:] - levels[:, None, None]) * window, 1e-3)
        return cls(templates, weights, _orthonormal(family, 3e-4)[0])

    def static_part(self, mean: torch.Tensor) -> torch.Tensor:
        """What the target cannot account for in (channel, row, column) mean maps."""
        overlaps = torch.tensordot(mean, self.target, ((1, 2), (1, 2)))
        return mean - torch.tensordot(overlaps, self.target, 1)
