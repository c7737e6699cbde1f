"""The default localiser against the bound, on targets that really moved.

python benchmarks/locate_accuracy.py exact       # models whose true bound is known
python benchmarks/locate_accuracy.py 1.7 2.5     # the simulated bench, at these thicknesses
"""

import sys

import numpy as np
from common import print_table
from locate_data import BIN, bench

import scatterscope
from scatterscope.simulate.acquisition import GRID_STEP, grid_positions
from scatterscope.simulate.exact import EXACT_MODELS, Photons, SpecklePixels

TRAINING, TEST = 20_000, 10_000

MODELS = {
    **{name: EXACT_MODELS[f"speckle-{name}"] for name in ("coherent", "scale", "both", "bright")},
    "scale, faint": SpecklePixels(scale=3.6),
    "coherent, faint": SpecklePixels(coherent=2.8),
    "photons": Photons(),
    "photons, sparse": Photons(floor=0.05, peak=1),
    "photons, faint": Photons(floor=100, peak=17.5),
}


def figures(model, frames, positions, bound=None):
    predictions = scatterscope.predict_positions(model, frames)
    graded = scatterscope.evaluate_positions(predictions, positions, bound=bound)
    return graded, {
        "rms bias / σ": (graded.rms_bias / graded.spread).max(),
        "coverage": graded.coverage.mean(),
    }


def exact(name, model):
    trained = scatterscope.train_localiser(model.sample(TRAINING, seed=10), device="cpu")
    positions = np.random.default_rng(11).uniform(-6, 6, (TEST, 2))
    graded, row = figures(trained.model, model.sample(TEST, positions, seed=12), positions)
    bound = model.crb().mean()
    return {"model": name, "bound (px)": bound, "rms / bound": graded.rms.mean() / bound, **row}


def on_bench(thickness):
    """Unbinned frames, which the localiser and the bound both bin 4×4."""
    setup, times = bench(thickness), 4 * np.arange(TRAINING)
    frames = setup.frames(TRAINING, times=times, seed=510)
    background = setup.frames(np.full((TRAINING // 4, 2), np.nan), times=times[::4], seed=511)
    options = {"background": background, "bin": BIN, "pixel_size": 6.5, "magnification": 2.9}
    model = scatterscope.train_localiser(frames, device="cpu", **options).model
    bound = scatterscope.estimate_bound(frames, device="cpu", **options)
    # The paper's grid, with each position moved by up to half a bin.
    positions = grid_positions(TEST, GRID_STEP / setup.pitch)
    positions += np.random.default_rng(12).uniform(-BIN / 2, BIN / 2, (25, 2)).repeat(TEST // 25, 0)
    moved = setup.frames(positions, times=times[:TEST], seed=513)
    graded, row = figures(model, moved, positions * setup.pitch, bound)
    low, high = graded.crb_interval.mean(0)
    return {
        "b": thickness,
        "bound (µm)": f"{graded.crb.mean():.3g} ({low:.3g} to {high:.3g})",
        "σ (µm)": graded.spread.mean(),
        "σ / bound": graded.spread_over_crb.mean(),
        "robust": (graded.robust_spread / graded.crb).mean(),
        "outliers": graded.outlier_rate,
        **row,
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["exact"]:
        print_table([exact(name, model) for name, model in MODELS.items()])
    else:
        print_table([on_bench(float(thickness)) for thickness in sys.argv[1:]])
