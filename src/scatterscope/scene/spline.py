"""The response along one label: every pixel's mean as a spline, over the label's whole range.

A spline that is too stiff loses slope, and one that is too loose gains it from noise. The second
error can be measured and taken off, so the spline gets half as many coefficients again as
generalised cross-validation (GCV) asks for.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, ndimage, sparse
from scipy.interpolate import BSpline

from scatterscope.stats.correlation import correlation_times

DEGREE = 5
MOST_COEFFICIENTS = 600
LOOSER = 1.5
#: Plain GCV now and then takes far too many coefficients. Counting each as this many prevents that.
CAUTION = 1.4


@dataclass(frozen=True, eq=False)
class Spline:
    """B-splines on `knots`. With no inner knots they span the polynomials of their `degree`."""

    knots: np.ndarray
    degree: int

    @classmethod
    def over(cls, values: np.ndarray, size: int, density: np.ndarray | None = None) -> "Spline":
        """`size` splines, with their knots at quantiles of the sorted, distinct `values`.

        `density` weights the gaps between those, as far as no gap gets more than one knot.
        """
        degree = min(DEGREE, size - 1)
        shares = np.ones(len(values) - 1) if density is None else density
        for _ in range(20):
            shares = (shares * (size - 1) / shares.sum()).clip(max=1)
        edges = np.append(0, np.cumsum(shares))
        anchors = np.interp(np.linspace(0, edges[-1], size), edges, values)
        # De Boor's averages keep the fit well posed, even with one coefficient for each value.
        inner = [anchors[start : start + degree].mean() for start in range(1, size - degree)]
        ends = np.ones(degree + 1)
        return cls(np.concatenate([ends * values[0], inner, ends * values[-1]]), degree)

    @property
    def size(self) -> int:
        return len(self.knots) - self.degree - 1

    def basis(self, labels: np.ndarray, derivative: int = 0) -> np.ndarray:
        """Each spline, or its derivative, as (label, spline)."""
        return BSpline(self.knots, np.eye(self.size), self.degree)(labels, derivative)


def level_means(
    labels: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels, how many rows of `values` have each, and the mean of those rows."""
    levels, member, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    member = member.ravel()
    average = sparse.csr_array((1 / counts[member], (member, np.arange(len(member)))))
    return levels, counts, average.astype(values.dtype) @ values


def principal_series(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The (frame, component) scores of the `most` leading components, and their unit patterns."""
    rng = np.random.default_rng(0)
    scores = values @ rng.standard_normal((values.shape[1], most + 6), dtype=np.float32)
    for _ in range(3):
        patterns = linalg.qr(values.T @ scores, mode="economic", check_finite=False)[0]
        scores = values @ patterns
    turn = linalg.svd(scores, full_matrices=False, check_finite=False)[2][:most].T
    return scores @ turn, patterns @ turn


def signal_series(values: np.ndarray, order: np.ndarray, most: int = 32) -> np.ndarray:
    """The (frame, component) series that stand out of the noise of (frame, pixel) `values`.

    The noise is judged from the differences between frames that are neighbours in `order`. The
    overall brightness wanders by itself, so it counts only if it is the main change.
    """
    steps = np.linspace(0, len(order) - 2, min(len(order) - 1, 400)).astype(int)
    noise = (values[order[steps + 1]] - values[order[steps]]).std(axis=0) / np.sqrt(2)
    scale = np.maximum(noise, 0.3 * np.median(noise[noise > 0]) if noise.any() else 1)
    mean = values.mean(axis=0)
    values, light = (values - mean) / scale, mean / scale / (np.linalg.norm(mean / scale) + 1e-30)
    brightness = values @ light
    rest = values - np.outer(brightness, light)
    scores = principal_series(rest, most)[0].astype(float)
    if brightness.var() > scores[:, 0].var():
        scores = np.column_stack([brightness, scores])
    edge = (1 + np.sqrt(values.shape[1] / len(values))) ** 2
    return scores[:, : max(1, np.count_nonzero(scores.var(axis=0) > 1.1 * edge))]


def crowded_spline(labels: np.ndarray, series: np.ndarray) -> Spline:
    """As `choose_spline`, with more knots where the response changes fast, if that fits better.

    A bead's image changes within microns near focus, and slowly far from it.
    """
    even, score = _cross_validated(labels, series, None)
    levels, _, means = level_means(labels, series)
    fitted = even.basis(levels) @ np.linalg.lstsq(even.basis(levels), means)[0]
    pace = ndimage.gaussian_filter1d(
        np.linalg.norm(np.diff(fitted, axis=0), axis=1), len(levels) / 25
    )
    crowded, other = _cross_validated(labels, series, pace + pace.mean() / 2 + 1e-300)
    return crowded if other < 0.95 * score else even


def choose_spline(labels: np.ndarray, series: np.ndarray) -> Spline:
    """The spline for (frame, component) `series`, whose frames are in the order taken.

    Frames that share a label share the stage's error too, so they count as one point. Frames whose
    noise is correlated in time count for less, as far as they fall under the same splines.
    """
    return _cross_validated(labels, series, None)[0]


def _cross_validated(
    labels: np.ndarray, series: np.ndarray, density: np.ndarray | None
) -> tuple[Spline, float]:
    levels, counts, means = level_means(labels, series)
    weights, member = np.sqrt(counts / counts.mean())[:, None], np.searchsorted(levels, labels)
    most = min(len(levels) - 1, len(labels) // 2, MOST_COEFFICIENTS)
    sizes = np.unique(np.geomspace(2, max(2, most), 24).round().astype(int))
    squares, overlaps = np.zeros((2, len(sizes)))
    misfits = []
    for place, size in enumerate(sizes.tolist()):
        spline = Spline.over(levels, size, density)
        basis = BSpline.design_matrix(levels, spline.knots, spline.degree)
        design = basis.multiply(weights).tocsr()
        gram = (design.T @ design).toarray() + 1e-10 * np.eye(size)
        misfit = means - basis @ np.linalg.solve(gram, design.T @ (weights * means))
        squares[place] = ((weights * misfit) ** 2).sum()
        misfit, basis = misfit[member], basis[member]
        misfits.append(misfit)
        overlaps[place] = basis[1:].multiply(basis[:-1]).sum() / basis.multiply(basis).sum()
    cost = np.full(len(sizes), CAUTION if len(levels) >= 30 else 1.0)
    memories = np.array([(m[1:] * m[:-1]).sum() / ((m**2).sum() + 1e-300) for m in misfits])
    steady = 2 * len(levels) > len(labels)
    # What even the loosest spline leaves is noise. It takes some of its memory, as of white noise.
    if steady and memories[-1] + 1.2 * most / len(labels) > 0.1 + 3 / np.sqrt(len(labels)):
        loose = misfits[np.searchsorted(sizes, min(most, len(levels) / 50))]
        time = np.average(correlation_times(loose), weights=loose.var(axis=0) + 1e-300)
        cost *= np.minimum(time, (1 + overlaps) / (1 - overlaps).clip(min=1e-6))
    # A misfit below the scatter of frames that share a label is chance.
    scatter = ((series - means[member]) ** 2).sum() / max(1, len(labels) - len(levels))
    least = 0.8 * scatter / counts.mean() * (len(levels) - sizes) * (len(labels) >= 2 * len(levels))
    scores = np.maximum(squares, least) / (1 - cost * sizes / len(levels)).clip(min=1e-6) ** 2
    # An optical response, once nearly fitted, is soon fitted exactly. What lingers then is drift.
    doubled = np.interp(2 * sizes, sizes, squares)
    lingers = (squares < 0.005 * means.var(axis=0).sum() * len(levels)) & (squares < 2 * doubled)
    lingers &= steady & (memories > 0.6) & (4 * sizes < most)
    scores[int(lingers.argmax()) + 1 if lingers.any() else len(sizes) :] = np.inf
    best = int(sizes[scores.argmin()])
    size = min(round(LOOSER * best + 0.01), len(levels), max(most + 1, best))
    return Spline.over(levels, size, density), float(scores.min())
