"""The score method against exact information. All data are simulated.

python benchmarks/bound_accuracy.py exact [--frames N] [--only NAME ...]
python benchmarks/bound_accuracy.py coverage [--correlation 0.8] [--repeats 100]
python benchmarks/bound_accuracy.py grain | few [--repeats 100]
python benchmarks/bound_accuracy.py null | hard | vectors | peer | bench
"""

import argparse

import numpy as np
import pandas as pd
from common import print_table
from locate_data import record
from scipy import ndimage

import scatterscope
from scatterscope.simulate.exact import EXACT_MODELS, Grain, Photons, SpecklePixels, mixed_gaussians

SEED = 7000
INFORMED = [name for name in EXACT_MODELS if name != "null"]
RADIUS = np.hypot(*(np.mgrid[:32, :32] - 15.5)) / np.hypot(15.5, 15.5)


def row(name, result, truth):
    x, y = np.diag(result.fisher) / np.diag(truth)
    codes = " ".join(finding.code for finding in result.findings)
    return {"case": name, "true J": truth[0, 0], "Jxx/truth": x, "Jyy/truth": y, "findings": codes}


def exact(options):
    for index, name in enumerate(INFORMED):
        if name in (options.only or INFORMED):
            model = EXACT_MODELS[name]
            frames = model.sample(options.frames or 125_000, seed=SEED + index)
            print_table([row(name, scatterscope.estimate_bound(frames), model.fisher())])


def grain(options):
    """Information that lies only between pixels, for targets of other shapes and places."""
    models = {
        "3.6×2, off-centre, 28×40": Grain(shape=(28, 40), width=3.6, height=2, centre=(24.3, 11.6)),
        "4.5×1.8, tilted, 36×30": Grain(shape=(36, 30), width=4.5, height=1.8, tilt=0.9),
        "2×3, near a corner, 24×40": Grain(shape=(24, 40), width=2, height=3, centre=(7.5, 9.2)),
        "3×4, long grains, 40×32": Grain(shape=(40, 32), width=3, height=4, length=2.5),
    }
    for index, (name, model) in enumerate(models.items()):
        frames = model.sample(options.frames or 60_000, seed=SEED + 50 + index)
        print_table([row(name, scatterscope.estimate_bound(frames), model.fisher())])


def few(options):
    """80 frames of correlated speckle. The bound must not be over 10% too good, unless covered."""
    model, rows = EXACT_MODELS["log-normal"], []
    for repeat in range(options.first, options.first + options.repeats):
        result = scatterscope.estimate_bound(model.sample(80, seed=SEED + 300 + repeat))
        for crb, ends, truth in zip(result.crb, result.crb_interval, model.crb(), strict=True):
            ratio, covers = (crb / truth, ends[0] <= truth <= ends[1]) if crb else (np.nan, False)
            rows.append({"ratio": ratio, "covers": covers, "too good": ratio < 0.9 and not covers})
    table = pd.DataFrame(rows)
    counts = {"bounds": table["ratio"].count(), "of": len(table), "median": table["ratio"].median()}
    print_table([counts | table[["covers", "too good"]].sum().to_dict()])


def coverage(options):
    """Repeats go round the models. Of each repeat, the interval for x is counted."""
    names, ratios, covered = [name for name in INFORMED if name != "grain"], [], []
    for repeat in range(options.first, options.first + options.repeats):
        model = EXACT_MODELS[names[repeat % len(names)]]
        frames = model.sample(5000, seed=SEED + 100 + repeat, correlation=options.correlation)
        result = scatterscope.estimate_bound(frames)
        ratios.append(np.diag(result.fisher) / np.diag(model.fisher()))
        low, high = result.crb_interval[0]
        covered.append(low <= model.crb()[0] <= high)
    errors = np.array(ratios) - 1
    summary = {"covered": sum(covered), "of": len(covered), "mean error": errors.mean()}
    print_table([summary | {"rms": np.sqrt((errors**2).mean()), "worst": np.abs(errors).max()}])


def null(options):
    rng, rows = np.random.default_rng(SEED), []
    fields = {
        "flat": np.ones((32, 32)),
        "30% vignetting": 1 - 0.3 * RADIUS**2,
        "Gaussian beam": np.exp(-2 * RADIUS**2),
        "1% gain pattern": rng.normal(1, 0.01, (32, 32)),
        "both": (1 - 0.3 * RADIUS**2) * rng.normal(1, 0.01, (32, 32)),
    }
    for name, field in fields.items():
        for counts in (20, 5000):
            frames = rng.poisson(counts * field, (options.frames or 20_000, 32, 32))
            result = scatterscope.estimate_bound(frames)
            rows.append(
                {
                    "field": name,
                    "counts": counts,
                    "crb": result.crb,
                    "finding": result.findings[0].code,
                }
            )
    print_table(rows)


def hard(options):
    count, rng, photons = options.frames or 20_000, np.random.default_rng(SEED), Photons()
    spot, step = photons.spot()[0], 1e-4 * np.eye(2)
    slopes = ((photons.spot(step) - photons.spot(-step)) / 2e-4).reshape(2, -1)
    grains = ndimage.gaussian_filter(rng.normal(size=(32, 32)), 1.5)
    pattern, shape = np.exp(0.3 * grains / grains.std()), (count, 32, 32)
    drift = np.linspace(-0.5, 0.5, count)[:, None] * [1, 0]
    small = SpecklePixels(coherent=6, shape=(128, 128), centre=(90.3, 30.6))

    def cases():
        rate, mean = 10 * pattern + 30 * spot, pattern + 3 * spot
        yield (
            "static pattern, photons",
            rng.poisson(rate, shape),
            rng.poisson(10 * pattern, shape),
            900 * slopes / rate.ravel() @ slopes.T,
        )
        yield (
            "static pattern, speckle",
            rng.exponential(mean, shape),
            rng.exponential(pattern, shape),
            9 * slopes / mean.ravel() ** 2 @ slopes.T,
        )
        yield "negative values", photons.sample(count, seed=SEED) - 25.3, None, photons.fisher()
        for name in ("coherent", "scale"):
            bright = SpecklePixels(**{name: 300})
            yield f"300 × floor, {name}", bright.sample(count, seed=SEED + 1), None, bright.fisher()
        yield "1 px of drift", photons.sample(count, drift, seed=SEED + 2), None, photons.fisher()
        yield "small spot, 128×128", small.sample(count // 2, seed=SEED + 3), None, small.fisher()

    print_table(
        [
            row(name, scatterscope.estimate_bound(frames, background=background), truth)
            for name, frames, background, truth in cases()
        ]
    )


def vector_sets(samples, cubed, repeat):
    seed = SEED + 6 * repeat + 3 * cubed
    return [
        mixed_gaussians(samples, theta, cubed=cubed, seed=seed + i)
        for i, theta in enumerate((0, -0.04, 0.04))
    ]


def spread(name, ratios):
    errors = np.array(ratios) - 1
    return {
        "case": name,
        "mean J/truth": 1 + errors.mean(),
        "rms error": np.sqrt((errors**2).mean()),
    }


def vectors(options):
    """The paper's test: 125,000 samples at each of θ − 0.04 and θ + 0.04."""
    for cubed in (False, True):
        ratios = []
        for repeat in range(options.repeats):
            _, minus, plus = vector_sets(125_000, cubed, repeat)
            ratios.append(
                scatterscope.estimate_bound(minus=minus, plus=plus, step=0.04).fisher[0, 0] / 50
            )
        print_table([spread("cubed" if cubed else "Gaussian", ratios)])


def compressed_fisher(centre, minus, plus, step):
    """The combined estimator of Coulton and Wandelt, for a Gaussian of fixed covariance."""
    from CompressedFisher import gaussianFisher

    centre, minus, plus = (
        samples.reshape(len(samples), -1).astype(float) for samples in (centre, minus, plus)
    )
    peer = gaussianFisher(["theta"], len(minus), deriv_finite_dif_accuracy=2)
    peer.initailize_covmat(centre, True)
    peer.initailize_mean(centre)
    peer.initailize_deriv_sims({"theta": np.stack([minus, plus])}, {"theta": step})
    peer.generate_deriv_sim_splits(0.5)
    return 1 / peer.compute_combined_fisher_forecast(["theta"])[0, 0]


def peer(options):
    def cases(repeat):
        for cubed in (False, True):
            # The peer inverts the covariance, so it gets 49 of the 50 components, which span them.
            sets = [samples[:, :49] for samples in vector_sets(20_000, cubed, repeat)]
            yield "50-D cubed" if cubed else "50-D Gaussian", sets, 0.04, 50
        for name in ("photons", "speckle-scale", "log-normal"):
            model = type(EXACT_MODELS[name])(**vars(EXACT_MODELS[name]) | {"shape": (20, 20)})
            sets = [
                model.sample(5000, (x, 0), seed=SEED + 3 * repeat + i)
                for i, x in enumerate((0, -0.5, 0.5))
            ]
            yield name, sets, 0.5, model.fisher()[0, 0]

    ratios = {}
    for repeat in range(options.repeats):
        for name, (centre, minus, plus), step, truth in cases(repeat):
            ours = scatterscope.estimate_bound(centre, minus=minus, plus=plus, step=step).fisher[
                0, 0
            ]
            ratios.setdefault(f"{name}: score", []).append(ours / truth)
            ratios.setdefault(f"{name}: compressedfisher", []).append(
                compressed_fisher(centre, minus, plus, step) / truth
            )
    print_table([spread(name, values) for name, values in ratios.items()])


def bench(options):
    """The bench has no exact J, so a target that really steps along x checks the one at rest."""
    count, scale = options.frames or 40_000, {"pixel_size": 26, "magnification": 2.9}
    for thickness, step in ((1.7, 0.1), (2.5, 0.12), (3.3, 0.16), (4.2, 0.25), (5, 0.3)):
        centre, minus, plus, background = (
            record(thickness, np.tile([x, 0], (count, 1)), SEED + index)
            for index, x in enumerate((0, -step, step, np.nan))
        )
        results = {
            "at rest": scatterscope.estimate_bound(centre, background=background, **scale),
            "stepped": scatterscope.estimate_bound(
                centre, minus=minus, plus=plus, step=step, **scale
            ),
        }
        print_table(
            [
                {"b": thickness, "input": name, "crb": result.crb[0]}
                | dict(zip(("low", "high"), result.crb_interval[0], strict=True))
                for name, result in results.items()
            ]
        )


if __name__ == "__main__":
    tables = {
        t.__name__: t for t in (exact, grain, few, coverage, null, hard, vectors, peer, bench)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--frames", type=int)
    parser.add_argument("--only", nargs="+", choices=INFORMED)
    parser.add_argument("--correlation", type=float, default=0.0)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument(
        "--first", type=int, default=0, help="the first repeat, to split a long run"
    )
    arguments = parser.parse_args()
    tables[arguments.table](arguments)
