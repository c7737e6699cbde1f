"""Images whose place and half turn are unknown: aligning, averaging and framing them."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from scatterscope.reconstruct.blind.speckle import Pair, fast_size
from scatterscope.reconstruct.objects import Shape, standardised

#: A wrong object of the right size and weight correlates with the true one at up to 0.6.
BELIEVABLE = 0.7


@dataclass(frozen=True, eq=False)
class Recovery:
    """What one frame gave.

    Attributes:
        image: The best guess, whether or not it can be believed.
        cell: The size of its pixels: in camera pixels (memory), or cycles per pixel (coherent).
        confidence: The correlation that it is expected to have with the object.
        featureless: Whether plain speckle would give the same answer.
        upright: Whether the data chose this way up over the half turn.
        measured: The object's autocorrelation as the frame shows it, centred.
        fitted: The same for `image`.
        resolved: Whether the frame has the grains to show the object's detail.
    """

    image: torch.Tensor
    cell: Pair
    confidence: float
    featureless: bool
    upright: bool
    measured: torch.Tensor
    fitted: torch.Tensor
    resolved: bool = True

    @property
    def believable(self) -> bool:
        return self.confidence >= BELIEVABLE and not self.featureless

    @property
    def size(self) -> Pair:
        """The object's height and width, in the unit of `cell`."""
        rows, columns = bounds(self.image)[1]
        return rows * self.cell[0], columns * self.cell[1]


def ramp(value: float, none: float, full: float) -> float:
    """From 0 where `value` is `none` to 1 where it is `full`, so that no verdict jumps."""
    return min(1.0, max(0.0, (value - none) / (full - none)))


def doubled(images: torch.Tensor) -> torch.Tensor:
    """Twice as fine, with a dark rim, so that whole-pixel shifts align them well."""
    padded = F.pad(images, (2, 2, 2, 2))[:, None]
    return F.interpolate(padded, scale_factor=2, mode="bicubic")[:, 0].clamp(0)


def aligned(images: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Each image under the shift and half turn that make it most like `reference`."""
    rows, columns = reference.shape
    shape = (fast_size(2 * rows), fast_size(2 * columns))
    turns = torch.stack([images, images.flip(1, 2)], 1)
    modes = torch.fft.rfft2(turns, shape).conj() * torch.fft.rfft2(reference, shape)
    overlap = torch.fft.irfft2(modes, shape)
    best = torch.stack(torch.unravel_index(overlap.flatten(1).argmax(1), overlap.shape[1:]), 1)
    padded = F.pad(turns, (0, shape[1] - columns, 0, shape[0] - rows))
    moved = [
        pair[turn].roll((down, right), (0, 1))
        for pair, (turn, down, right) in zip(padded, best.tolist(), strict=True)
    ]
    return torch.stack(moved)[:, :rows, :columns]


def likeness(images: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """The Pearson correlation of each image with `reference`."""
    return standardised(images) @ standardised(reference[None])[0]


def symmetry(image: torch.Tensor) -> float:
    """The overlap of an image with its own half turn, from 0 to 1."""
    shape = [fast_size(2 * n) for n in image.shape]
    overlap = torch.fft.irfft2(torch.fft.rfft2(image, shape).square(), shape)
    return float(overlap.max() / image.square().sum().clamp(1e-30))


def _principal_places(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each pixel's place along the principal axes of the image's power, and the two variances."""
    lines = (torch.arange(n, dtype=image.dtype, device=image.device) for n in image.shape)
    places, weights = torch.cartesian_prod(*lines), image.flatten().square()
    weights = weights / weights.sum().clamp(1e-30)
    places = places - weights @ places
    variances, axes = torch.linalg.eigh(places.T @ (places * weights[:, None]))
    return places @ axes, variances


def solidity(image: torch.Tensor) -> float:
    """The share of its outline that the light fills: about 1 for a disc or a bar."""
    outline = 4 * math.pi * _principal_places(image)[1].prod().clamp(1e-6).sqrt()
    return float(image.square().sum().square() / image.pow(4).sum().clamp(1e-30) / outline)


def thickness(image: torch.Tensor) -> float:
    """The mean width of the strokes, in its pixels: twice the light's area over its perimeter."""
    return float(2 * image.sum() / torch.hypot(*torch.gradient(image)).sum().clamp(1e-30))


def hollowness(image: torch.Tensor) -> float:
    """The depth of the deepest hole, as a share of the brightest light."""
    walls = [image.cummax(axis).values for axis in (0, 1)]
    walls += [image.flip(axis).cummax(axis).values.flip(axis) for axis in (0, 1)]
    return float((torch.stack(walls).amin(0) - image).max() / image.max().clamp(1e-30))


def roundness(image: torch.Tensor) -> float:
    """How well a round or oval patch that dims outwards describes the image, as a correlation."""
    image = F.pad(image, [max(image.shape) // 4] * 4)
    light, (places, variances) = image.flatten(), _principal_places(image)
    # A beam or an iris may be half as wide again one way. Anything longer is a shape.
    variances = variances.clamp(variances.max() / 1.5**2 + 1e-6)
    ring = ((places.square() / variances).sum(1).sqrt() * 6).long()
    profile = torch.bincount(ring, light) / torch.bincount(ring).clamp(1)
    dimming = profile.flip(0).cummax(0).values.flip(0)
    return float(likeness(dimming[ring].view(1, *image.shape), image))


def bounds(image: torch.Tensor) -> tuple[Pair, Pair]:
    """The centre and the size, in its pixels, of the rectangle that holds the image's light."""
    smooth = F.avg_pool2d(image[None], 3, 1, 1)[0]
    lit = smooth >= 0.2 * smooth.max()
    (top, bottom), (left, right) = (
        lit.any(axis).nonzero().flatten()[[0, -1]].tolist() for axis in (1, 0)
    )
    return ((top + bottom) / 2, (left + right) / 2), (bottom - top + 1, right - left + 1)


def framed(image: torch.Tensor, cell: Pair, pixel: Pair, shape: Shape) -> torch.Tensor:
    """The image, centred on `shape` pixels of the size `pixel`, from 0 to 1."""
    centre, places = bounds(image)[0], []
    for axis, count in enumerate(shape):
        steps = torch.arange(count, device=image.device) - (count - 1) / 2
        steps = steps * pixel[axis] / cell[axis]
        places.append((2 * (centre[axis] + steps) + 1) / image.shape[axis] - 1)
    grid = torch.stack(torch.meshgrid(places[1], places[0], indexing="xy"), -1)
    shown = F.grid_sample(image[None, None], grid[None], "bicubic", align_corners=False)[0, 0]
    return shown.clamp(0) / shown.max().clamp(1e-30)
