"""The bound on measured recordings, beside plain calculations that share no code with it.

python benchmarks/bound_measured.py FOLDER

FOLDER holds bead-scan/, trapped-bead/ and fibre-polarimeter/: see docs/results/bound.md.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from common import print_table, timed
from scipy import ndimage, optimize, signal

import scatterscope


def bead_scan(folder):
    """Each lone bead's curve over Σ slope²/variance, with the camera's known noise law."""
    path, labels = folder / "calibration.tif", folder / "calibration.csv"
    result, seconds = timed(lambda: scatterscope.estimate_bound(path, labels=labels, parameter="z"))
    planes = tifffile.imread(path).astype(float).reshape(106, 3, 256, 256)
    places, rows = np.array([(target.x, target.y) for target in result.targets]), []
    for target, (x, y) in zip(result.targets, places.round().astype(int), strict=True):
        nearest = np.sort(np.hypot(*(places - (x, y)).T))[1]
        if nearest < 28 or min(x, y, 255 - x, 255 - y) < 15:
            continue
        near = planes[..., y - 15 : y + 16, x - 15 : x + 16].reshape(106, 3, -1)
        # Products of the three frames' slopes leave out their noise.
        a, b, c = signal.savgol_filter(near, 9, 3, deriv=1, axis=0).swapaxes(0, 1)
        variance = 14.7 + 0.0985 * (near.mean(axis=1) - 100)
        information = ((a * b + b * c + a * c) / 3 / variance).sum(axis=1)
        at, crb = np.array(target.curve.at), np.array(target.curve.crb, float)
        # Within four planes of the ends, the plain slope is an extrapolation.
        ratios = (crb * np.interp(at, np.arange(106), information).clip(0) ** 0.5)[2:-2]
        spread = dict(
            zip(("lowest", "median", "highest"), np.nanquantile(ratios, [0, 0.5, 1]), strict=True)
        )
        within = np.mean(np.abs(ratios - 1) <= 0.25)
        rows.append({"x": x, "y": y, "best µm": np.nanmin(crb), **spread, "within 25%": within})
    print(f"{len(places)} targets in {seconds:.0f} s")
    print_table(rows)


def trapped_bead(folder):
    """The motion beside that of a circle fitted to the bead's bright ring."""
    result = scatterscope.estimate_bound(folder / "frames.tif")
    angles = np.linspace(0, 2 * np.pi, 90)

    def darkness(circle, frame):
        x, y, radius = circle
        rim = [y + radius * np.sin(angles), x + radius * np.cos(angles)]
        return -ndimage.map_coordinates(frame, rim, order=1).mean()

    frames = tifffile.imread(folder / "frames.tif").astype(float)
    frames = ndimage.gaussian_filter(frames, 1.5, axes=(1, 2))
    rings = np.std(
        [optimize.minimize(darkness, [95, 92, 32], (f,), "Nelder-Mead").x for f in frames], 0
    )
    print_table({"crb": result.crb, "motion": result.motion, "ring's motion": rings[:2]})


def polarimeter(folder):
    """The bound beside that of a local cubic fit with a Gaussian covariance."""
    angles = pd.read_csv(folder / "states.csv")[["theta", "phi"]]
    offsets = (angles - angles.median()).to_numpy()
    near = np.abs(offsets).max(axis=1) < 0.35
    terms = np.polynomial.polynomial.polyvander2d(*offsets[near].T, (3, 3))
    for exposure in ("1ms", "50ms"):
        counts = np.load(folder / f"counts-{exposure}.npy").astype(float)
        result = scatterscope.estimate_bound(counts, labels=angles, parameter=list(angles))
        fit = np.linalg.lstsq(terms, counts[near])[0]
        slopes, covariance = fit[[4, 1]], np.cov((counts[near] - terms @ fit).T)
        plain = np.sqrt(np.diag(np.linalg.inv(slopes @ np.linalg.solve(covariance, slopes.T))))
        print_table({"exposure": exposure, "of": list(angles), "crb": result.crb, "plain": plain})


if __name__ == "__main__":
    data = Path(sys.argv[1])
    bead_scan(data / "bead-scan")
    trapped_bead(data / "trapped-bead")
    polarimeter(data / "fibre-polarimeter")
