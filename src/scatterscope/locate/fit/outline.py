"""Where the targets of a calibration are, and how large a window holds each."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from scatterscope.frames.prepared import PreparedFrames
from scatterscope.scene.at_rest import Scene
from scatterscope.scene.baseline import Baseline
from scatterscope.scene.noise import fit_noise
from scatterscope.scene.scan import Recording, fit_scan, scan_targets
from scatterscope.scene.shift import whole_pixel_shifts
from scatterscope.scene.survey import GROUPS
from scatterscope.scene.targets import CONTRAST, NoTarget, Target, find_targets

#: A window holds this share of a target's squared slope, and a rim of so many pixels.
_HELD, _RIM = 0.99, 4
#: Frames with no longer side than this are one window.
_SMALL = 24
#: With less than this share of the light on its circle, a peak has turned away from its place.
_TURNED = 0.5
#: Targets within this share of their defocused radius could swap depths, so they count as one.
CLUMP = 0.25
#: The frame's rim varies by less than this share of a target's height. In speckle it is about 0.1.
_LEVEL_RIM = 0.03


@dataclass(frozen=True, eq=False)
class Outline:
    """Targets at (x, y) `centres`, within `radius`, in prepared pixels.

    Each is within `reach` of its (frame, [x, y]) path, or of its centre if there are no `paths`.
    `degree` is that of the smooth light under them.
    """

    centres: np.ndarray
    radius: int
    paths: np.ndarray | None = None
    reach: int = 3
    degree: int = 0

    def windows(self, shape: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, ...]]:
        """The (x, y) of each window's first pixel, and their size. A lone one lies in the frame."""
        radius = max(self.radius, *shape) if max(shape) <= _SMALL else self.radius
        if len(self.centres) > 1:
            return np.rint(self.centres).astype(int) - self.radius, (2 * self.radius + 1,) * 2
        middle = np.rint(self.centres).astype(int)
        first, last = (middle - radius).clip(min=0), np.minimum(middle + radius + 1, shape[::-1])
        return first, tuple((last - first)[0, ::-1].tolist())

    def box(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The rows and columns that the targets ever reach."""
        places = self.centres[:, None] + (0 if self.paths is None else self.paths)
        margin = max(self.radius + self.reach + 2, _SMALL)
        (left, top), (right, bottom) = places.min(axis=(0, 1)), places.max(axis=(0, 1))
        return (
            slice(max(0, int(top - margin)), min(shape[0], int(bottom + margin) + 2)),
            slice(max(0, int(left - margin)), min(shape[1], int(right + margin) + 2)),
        )

    def within(self, box: tuple[slice, slice], rows: np.ndarray) -> "Outline":
        """The outline in the `box` of the frames `rows`."""
        paths = None if self.paths is None else self.paths[:, rows]
        return dataclasses.replace(
            self, centres=self.centres - [box[1].start, box[0].start], paths=paths
        )


def _radius(target: Target) -> float:
    places = np.argwhere(target.support) - target.centre
    return float(np.abs(places).max())


def at_rest(frames: PreparedFrames, scenes: list[Scene]) -> Outline:
    """That of unlabelled frames, from their scenes."""
    corner, centres, paths, radii = np.array(frames.region[:2]), [], [], []
    for scene in scenes:
        assert scene.target is not None
        view = scene.frames.view
        centres.append((scene.place - corner - (frames.bin - 1) / 2) / frames.bin)
        paths.append((view.path - view.path.mean(axis=0))[:, ::-1] / view.stride)
        radii.append(_radius(scene.target) / view.stride)
    radius = int(np.ceil(np.quantile(radii, 0.8))) + 2
    degree = max(scene.target.degree for scene in scenes if scene.target)
    return Outline(
        np.array(centres),
        radius,
        np.array(paths) if np.any(paths) else None,
        max(3, radius // 2),
        degree,
    )


def _stand_apart(images: np.ndarray) -> bool:
    """Whether the (image, row, column) `images` show things on a level rim, and not speckle."""
    rim = np.pad(np.zeros(np.subtract(images.shape[1:], 2), bool), 1, constant_values=True)
    detail = images - Baseline(rim, 2)(images)
    return bool(1.48 * np.median(np.abs(detail[:, rim])) < _LEVEL_RIM * np.abs(detail).max())


def travelling(light: np.ndarray, labels: np.ndarray) -> Outline | None:
    """That of a lone target which may be anywhere, from the frames nearest to the middle label."""
    scaled = (labels - np.median(labels, axis=0)) / labels.std(axis=0).clip(min=1e-300)
    nearest = np.linalg.norm(scaled, axis=1).argsort(kind="stable")
    for count in (1, 4, 16, 64):
        maps = np.zeros((GROUPS, 3, *light.shape[1:]))
        maps[:, 0] = mean = light[nearest[:count]].mean(axis=0)
        try:
            (target,) = find_targets(maps, np.ones(mean.shape), contrast=1.5 * CONTRAST)
        except NoTarget:
            continue
        except ValueError:
            return None
        if not _stand_apart(ndimage.gaussian_filter(mean, 0.8)[None]):
            continue
        image = ndimage.gaussian_filter(mean - np.median(mean), 0.7) * target.support
        shifts = [
            whole_pixel_shifts(
                image[None], (part - part.mean(axis=(1, 2), keepdims=True))[:, None]
            )[0]
            for part in np.array_split(light, 1 + (light.size >> 20))
        ]
        path = np.concatenate(shifts)
        middle = np.rint(np.median(path, axis=0))
        centre = np.array([target.centre[::-1]]) + middle
        return Outline(centre, int(_radius(target)) + 2, (path - middle)[None], 2)
    return None


def _joined_lobes(centres: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """`centres`, with one for each pair of peaks that turn about each other: a double helix."""
    if len(centres) < 2:
        return centres
    partner = KDTree(centres).query(centres, 2)[1][:, 1]
    merged, turns = centres.copy(), np.exp(2j * np.pi * np.arange(24) / 24)
    for first in np.flatnonzero(partner[partner] == np.arange(len(centres))):
        middle, arm = (centres[first] + way * centres[partner[first]] for way in (1, -1))
        circle = (middle @ [1, 1j] + arm @ [1, 1j] * turns) / 2
        rings = np.stack(
            [ndimage.map_coordinates(p, [circle.imag, circle.real], order=1) for p in planes]
        )
        # Both lobes stay opposite each other, which a third target on the circle does not.
        rings = np.minimum(rings[:, :12], rings[:, 12:])
        lit = rings[rings.max(axis=1) > rings.max() / 8]
        if (lit[:, 0] < _TURNED * lit.max(axis=1)).mean() > 0.2:
            merged[first] = middle / 2
    return merged[np.sort(np.unique(merged, axis=0, return_index=True)[1])]


def _clumped(centres: np.ndarray, distance: float) -> np.ndarray:
    """`centres`, with one for each group that lies within `distance` of each other."""
    tree = KDTree(centres)
    near = tree.sparse_distance_matrix(tree, distance, output_type="coo_matrix")
    count, group = connected_components(near, directed=False)
    return np.array([centres[group == number].mean(axis=0) for number in range(count)])


def _holding(steepness: np.ndarray, ring: np.ndarray) -> int:
    """The last `ring` that the (plane, pixel) squared slopes need, in any plane."""
    areas, radii = np.bincount(ring).clip(min=1), []
    for values in steepness:
        # Of squared noise, the mean is 1.44 times the median.
        noise = 2 * np.median(values[ring >= np.median(ring)])
        rings = (np.bincount(ring, values) / areas - noise).clip(min=0)
        rings *= np.logical_and.accumulate(
            (rings > rings.max() / 500) | (np.arange(len(rings)) <= rings.argmax())
        )
        radii.append(np.searchsorted(np.cumsum(rings * areas), _HELD * (rings * areas).sum()))
    return int(max(radii))


def _widest(centres: np.ndarray, planes: np.ndarray) -> int:
    """The radius that holds the targets' slopes in every plane."""
    pixels = np.indices(planes.shape[1:]).reshape(2, -1).T[:, ::-1]
    distance, owner = KDTree(centres).query(pixels, p=np.inf)
    ring = distance.round().astype(int)
    steepness = np.square(np.gradient(planes, axis=(1, 2))).sum(axis=0).reshape(len(planes), -1)
    # A target that was not found, as at the frame's edge, passes for the far rings of a few others.
    typical = np.median([_holding(steepness[:, owner == n], ring[owner == n]) for n in set(owner)])
    return min(_holding(steepness, ring), int(2 * typical)) + _RIM


def scanned(light: np.ndarray, labels: np.ndarray, live: np.ndarray) -> Outline | None:
    """That of the targets which stay in their places through a scan, if it shows any."""
    index = np.arange(len(light))
    offsets = labels - labels[np.abs(labels - np.median(labels, axis=0)).sum(axis=1).argmin()]
    scan = fit_scan(Recording(light, offsets, index, index, live), screen=False)[0]
    # In so few planes the misfit of bright targets passes for their noise, and would hide them.
    with np.errstate(invalid="ignore"):
        noise = fit_noise(scan.fitted, separate=False)
    noise = dataclasses.replace(noise, law=dataclasses.replace(noise.law, gain=0.0, speckle=0.0))
    found = [target for target, _ in scan_targets(scan, noise)]
    if not found:
        return None
    means = scan.fitted.mean[scan.fitted.order]
    planes = means[np.unique(np.linspace(0, len(means) - 1, 12).astype(int))]
    planes = ndimage.gaussian_filter(planes, 0.8, axes=(1, 2))
    if not _stand_apart(planes):
        return None
    planes -= np.median(planes, axis=(1, 2), keepdims=True)
    centres = _joined_lobes(np.array([target.centre[::-1] for target in found]), planes)
    radius = _widest(centres, planes)
    return Outline(_clumped(centres, CLUMP * radius), radius, degree=found[0].degree)
