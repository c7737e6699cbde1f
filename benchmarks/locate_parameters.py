"""Simulated parameters and small spots against the true bound, with brightness and floor unknown.

python benchmarks/locate_parameters.py scans    # z-scans, the wavemeter and the wide scan
python benchmarks/locate_parameters.py hard     # bright, clipped and doubled beads, and drift
python benchmarks/locate_parameters.py spots    # x and y on small crops
python benchmarks/locate_parameters.py speed    # beside picasso. Set OMP_NUM_THREADS=1
"""

import sys
import time
from pathlib import Path

import numpy as np
from common import print_table

import scatterscope

sys.path.append(str(Path(__file__).parents[1] / "tests" / "locate"))
import optics

RNG = np.random.default_rng(0)
TEST = 4000


def figures(errors, sigma, confident, rate, points):
    bounds = np.array([optics.true_bound(rate, point) for point in points[:400]])
    return {
        "rms / bound": np.sqrt((errors**2).mean() / (bounds[:, : errors.shape[1]] ** 2).mean()),
        "within 1.96 σ": (np.abs(errors) < 1.96 * sigma).mean(),
        "confident": np.mean(confident),
    }


def scan(name, rate, reach, planes, repeats, shift):
    """Tested in the middle 90% of the range, within `shift` pixels, at three light levels."""
    labels = np.repeat(np.linspace(-reach, reach, planes), repeats)
    model = scatterscope.train_localiser(
        optics.counts(rate(labels)), labels=labels, parameter="v"
    ).model
    points = (RNG.uniform(-1, 1, (TEST, 3)) * [0.9 * reach, shift, shift])[:, : 3 if shift else 1]
    for light in (1, 0.5, 2):

        def lit(*point, light=light):
            return light * rate(*point)

        table = model.predict(optics.counts(lit(*points.T), 1))
        errors, sigma = table[["v"]].to_numpy() - points[:, :1], table[["sigma_v"]].to_numpy()
        row = {"scan": name, "frames": f"{planes} × {repeats}", "light": light}
        yield row | figures(errors, sigma, table.confident, lit, points)


def scans():
    cases = [
        ("astigmatic", optics.astigmatic(2000), 780, 40, 30, 2),
        ("astigmatic, bright", optics.astigmatic(30_000), 780, 80, 3, 2),
        ("astigmatic, bright", optics.astigmatic(30_000), 780, 80, 1, 2),
        ("double helix", optics.helix(), 780, 40, 30, 2),
        ("double helix, bright", optics.helix(30_000), 780, 80, 3, 2),
        ("wavemeter", optics.wavemeter(48), 50, 1000, 1, 0),
        ("wide scan", optics.wide_scan(), 32, 2000, 1, 0),
    ]
    print_table([row for case in cases for row in scan(*case)])


def hard():
    """An astigmatic bead of 3,000 photons, calibrated on 40 planes of 5 frames."""
    z, bead = np.repeat(np.linspace(-780, 780, 40), 5), optics.astigmatic()
    points, drift = RNG.uniform(-1, 1, (TEST // 4, 3)) * [700, 2, 2], np.linspace(-1, 1, len(z))

    def trained(rate, top=None):
        frames = optics.counts(rate).clip(max=top)
        return scatterscope.train_localiser(frames, labels=z, parameter="z").model

    def seen(photons, top=None):
        return optics.counts(optics.astigmatic(photons)(*points.T), 1).clip(max=top)

    def pair(distance):
        arm = distance * np.exp(2j * np.pi * RNG.random(len(points)))
        second = bead(points[:, 0], points[:, 1] + arm.real, points[:, 2] + arm.imag)
        return optics.counts(bead(*points.T) + second - 10, 1)

    plain = trained(bead(z))
    cases = {
        "as calibrated": (plain, seen(3000)),
        "10 times as bright": (plain, seen(30_000)),
        "peak twice the full scale": (plain, seen(6000, 200)),
        "peak four times the full scale": (plain, seen(12_000, 200)),
        "calibration clipped": (trained(optics.astigmatic(6000)(z), 200), seen(3000)),
        "drift of 2 px": (trained(bead(z, drift, -drift / 2)), seen(3000)),
        **{f"two beads, {distance} px apart": (plain, pair(distance)) for distance in (1, 2, 3)},
    }
    rows = []
    for name, (model, frames) in cases.items():
        table = model.predict(frames)
        sigma = table[["sigma_z", "sigma_x", "sigma_y"]].to_numpy()
        inside = (abs(table[["z", "x", "y"]] - points) < 1.96 * sigma)[table.confident].mean()
        rows.append({"case": name, "confident": table.confident.mean(), **inside})
    print("z, x and y: the share of confident rows within 1.96 σ")
    print_table(rows)


def spot(side, sigma, photons, count=10_000):
    rate, moves = optics.spot(side, photons, sigma), RNG.uniform(-1, 1, (count, 2))
    model = scatterscope.train_localiser(optics.counts(rate(*np.zeros((2, 1500))))).model
    return model, rate, moves, optics.counts(rate(*moves.T), 1)


def spots():
    rows = []
    for side, sigma, photons in (
        np.array(np.meshgrid([9, 13, 21], [1, 1.5], [500, 20_000])).reshape(3, -1).T
    ):
        model, rate, moves, frames = spot(int(side), sigma, photons)
        found = model.predict(frames)
        errors, widths = np.column_stack(found[:2]) - moves, np.column_stack(found[2:4])
        row = {"side": side, "σ": sigma, "photons": int(photons)}
        rows.append(row | figures(errors, widths, found.confident, rate, moves))
    print_table(rows)


def speed():
    from picasso import gaussmle

    model, rate, moves, frames = spot(13, 1.2, 2000, 20_000)
    bound, floats = optics.true_bound(rate, [0, 0]).mean(), frames.astype(np.float32)
    fitters = {
        "scatterscope": lambda count: np.column_stack(model.predict(frames[:count])[:2]),
        "picasso, one width": lambda count: gaussmle.gaussmle(floats[:count], 1e-3, 100, "sigma")[
            0
        ][:, :2],
        "picasso, two widths": lambda count: gaussmle.gaussmle(floats[:count], 1e-3, 100)[0][:, :2],
    }
    rows = []
    for name, fitter in fitters.items():
        fitter(10)
        start = time.process_time()
        error = (fitter(len(frames)) - moves).std(axis=0).mean()
        rate = len(frames) / (time.process_time() - start)
        rows.append({"fit": name, "spots a second": round(rate), "error / bound": error / bound})
    print_table(rows)
    start = time.process_time()
    for frame in frames[:500]:
        model.predict(frame)
    print(f"One live frame: {2 * (time.process_time() - start):.2f} ms")


if __name__ == "__main__":
    {"scans": scans, "hard": hard, "spots": spots, "speed": speed}[sys.argv[1]]()
