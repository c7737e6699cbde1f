"""Objects: their scale, their identity, and new ones made by warping."""

import hashlib
import math

import numpy as np
import torch
import torch.nn.functional as F

Shape = tuple[int, int]

#: Objects are held, and predicted, with at most this many pixels along a side.
CANVAS = 128


def shrunk(shape: tuple[int, ...], longest: int) -> Shape:
    """The (rows, columns) of `shape`, scaled down if a side exceeds `longest`."""
    factor = min(1.0, longest / max(shape))
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))


def resize(images: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Resample (image, row, column) floats, averaging where they shrink."""
    if images.shape[1:] == tuple(shape):
        return images
    if images.shape[1] % shape[0] == images.shape[2] % shape[1] == 0:
        return F.avg_pool2d(images, (images.shape[1] // shape[0], images.shape[2] // shape[1]))
    shrinks = images.shape[1] > shape[0] or images.shape[2] > shape[1]
    return F.interpolate(images[:, None], tuple(shape), mode="bilinear", antialias=shrinks)[:, 0]


def blurred(images: torch.Tensor, width: float) -> torch.Tensor:
    """Under a Gaussian whose standard deviation is `width` pixels."""
    if not width:
        return images
    places = (torch.arange(n, device=images.device) / width for n in images.shape[1:])
    rows, columns = ((-(p[:, None] - p).square() / 2).clamp(-60).softmax(1) for p in places)
    return rows @ images @ columns.T


def power_of(modes: torch.Tensor) -> torch.Tensor:
    """|modes|², without the square root that `abs` would take."""
    return torch.addcmul(modes.real.square(), modes.imag, modes.imag)


def unit_range(objects: np.ndarray) -> torch.Tensor:
    """Each object from 0 at its darkest to 1 at its brightest. A uniform one becomes NaN."""
    values = torch.from_numpy(objects.astype(np.float32))
    low, high = values.amin((1, 2), keepdim=True), values.amax((1, 2), keepdim=True)
    return (values - low) / (high - low)


def as_bytes(objects: torch.Tensor) -> torch.Tensor:
    """Objects from 0 to 1, as uint8."""
    return (objects * 255).round().to(torch.uint8)


def truth(objects: torch.Tensor, binary: bool) -> torch.Tensor:
    """What a model predicts and is scored against: binary objects are cut at half their range."""
    return (objects > 0.5).float() if binary else objects


def standardised(images: torch.Tensor) -> torch.Tensor:
    """Flattened, with zero mean and unit length, so that dot products are Pearson correlations."""
    flat = images.flatten(1).float()
    return F.normalize(flat - flat.mean(1, keepdim=True), dim=1, eps=1e-6)


def look_binary(objects: torch.Tensor) -> bool:
    """Whether thresholding changes little, as when the only grey lies along edges."""
    return bool((standardised(objects) * standardised(objects > 0.5)).sum(1).mean() > 0.93)


def fingerprints(objects: torch.Tensor) -> np.ndarray:
    """An int64 for each uint8 object, equal for equal objects whatever their files are called."""
    hashes = (hashlib.blake2b(image.tobytes(), digest_size=8) for image in objects.numpy())
    return np.frombuffer(b"".join(value.digest() for value in hashes), np.int64).copy()


def duplicates(candidates: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    """Which uint8 `candidates` are one of `others`, even if resampled or thresholded since."""
    found = torch.zeros(len(candidates), dtype=torch.bool)
    if not len(others) or not len(candidates):
        return found
    for binary in (False, True):
        ours, theirs = (
            torch.cat([standardised(resize(truth(part / 255, binary), (14, 14))) for part in parts])
            for parts in (candidates.split(1024), others.split(1024))
        )
        found |= torch.cat([(part @ theirs.T).amax(1) > 0.99 for part in ours.split(1024)])
    return found


def _moved(objects: torch.Tensor, linear: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """Each object sampled at `linear` · place + `shift`, in half widths from its centre."""
    maps = torch.cat([linear, shift[..., None]], 2)
    grid = F.affine_grid(maps, [len(objects), 1, *objects.shape[1:]], align_corners=False)
    return F.grid_sample(objects[:, None], grid, "bicubic", align_corners=False)[:, 0].clamp(0, 1)


def shifted(objects: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    """Each object moved by its (x, y) in `pixels`."""
    identity = torch.eye(2).to(objects).expand(len(objects), 2, 2)
    return _moved(objects, identity, -2 * pixels / pixels.new_tensor(objects.shape[:0:-1]))


def _centres(objects: torch.Tensor) -> torch.Tensor:
    """(x, y) of each object's centre of mass, in pixels."""
    sums = (objects.sum(1), objects.sum(2))
    moments = [part @ torch.arange(part.shape[1]).to(part) for part in sums]
    return torch.stack(moments, 1) / objects.sum((1, 2))[:, None].clamp(1e-6)


def strangers(objects: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Objects of no kind, with the strokes and the places of these: turned, in crossing pairs."""
    count, options = len(objects), {"generator": generator, "device": objects.device}
    angle = 2 * math.pi * torch.rand(count, **options)  # type: ignore[call-overload]
    noise = torch.randn(count, 3, **options)  # type: ignore[call-overload]
    cos, sin, mirror = angle.cos(), angle.sin(), noise[:, 0].sign()
    turn = torch.stack([mirror * cos, -sin, mirror * sin, cos], 1).view(-1, 2, 2)
    turned = _moved(objects, 1.1 * turn, 0.15 * noise[:, 1:])
    paired = torch.maximum(
        turned, turned.roll(1, 0) * (torch.arange(count) % 2).to(turned).view(-1, 1, 1)
    )
    moved = shifted(paired, _centres(objects) - _centres(paired))
    return torch.where(moved.amax((1, 2), keepdim=True) > 0.5, moved, objects)


def detail(objects: torch.Tensor, sides: tuple[int, ...]) -> int:
    """The first of `sides` at which these objects lose next to nothing, or else the last."""
    for side in sides:
        coarse = resize(resize(objects, shrunk(objects.shape[1:], side)), objects.shape[1:])
        if (standardised(coarse) * standardised(objects)).sum(1).mean() > 0.95:
            break
    return side


def warp(objects: torch.Tensor, generator: torch.Generator, strength: float = 1.0) -> torch.Tensor:
    """Random shears, stretches and smooth bends that keep each object's centre of mass."""
    count, height, width = objects.shape
    device = objects.device

    def noise(*shape: int) -> torch.Tensor:
        return strength * torch.randn(count, *shape, generator=generator, device=device)

    identity = torch.eye(2, 3, device=device)[None]
    places = F.affine_grid(identity, [1, 1, height, width], align_corners=False)[0]

    def centre(images: torch.Tensor) -> torch.Tensor:
        return images.flatten(1) @ places.flatten(0, 1) / images.sum((1, 2))[:, None].clamp(1e-6)

    linear = identity[..., :2] + noise(2, 2) * objects.new_tensor([[0.07, 0.1], [0.07, 0.04]])
    bends = F.interpolate(0.045 * noise(2, 4, 4), (height, width), mode="bicubic")
    grid = torch.einsum("yxi,bji->byxj", places, linear) + bends.permute(0, 2, 3, 1)
    drift = centre(F.grid_sample(objects[:, None], grid, align_corners=False)[:, 0]) - centre(
        objects
    )
    grid = grid + torch.einsum("bi,bji->bj", drift, linear)[:, None, None]
    return F.grid_sample(objects[:, None], grid, "bicubic", align_corners=False)[:, 0].clamp(0, 1)
