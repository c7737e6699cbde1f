"""The ICA method beside the same recipe on scikit-learn and NumPy, and its fit beside libraries'.

python benchmarks/ica_speed.py whole|ours|fits|starts [--frames 125000] [--data bench|MODEL]

Times are processor seconds, so run on one thread. "bench" is the simulated turbid medium.
"""

import argparse
import itertools
import time
import warnings
from unittest import mock

import numpy as np
import torch
from common import print_table
from scipy import stats
from sklearn.decomposition import FastICA

from scatterscope import estimate_bound, load_frames, simulate_target
from scatterscope.bound.ica import components
from scatterscope.bound.ica.rotation import fast_ica
from scatterscope.bound.ica.samples import REACH, STEPS_PER_PIXEL, Shifted
from scatterscope.bound.ica.step import choose_step
from scatterscope.scene.at_rest import scenes_to_shift
from scatterscope.simulate.exact import EXACT_MODELS

CPU = torch.device("cpu")
SHARES = np.arange(1, STEPS_PER_PIXEL + 1) / STEPS_PER_PIXEL


def clocked(work):
    start = time.process_time()
    return work(), time.process_time() - start


def make_frames(data, count):
    if data in EXACT_MODELS:
        return EXACT_MODELS[data].sample(count)
    if data != "bench":
        return np.load(data)[:count]
    static, background = (
        simulate_target(thickness=4.2, frames=count, acquisition=name, bin=4, seed=seed).arrays[
            name
        ]
        for seed, name in enumerate(("static", "background"))
    )
    return static - background.mean(axis=0)


def window(frames, axis=1, shift=0):
    height, width = frames.shape[1:]
    top, left = (REACH - shift * (axis == n) for n in (0, 1))
    return frames[:, top : top + height - 2 * REACH, left : left + width - 2 * REACH]


def reference_curve(frames, unmixing, mean, reach=REACH, shares=SHARES):
    """J_xx and J_yy by equation S8, projecting once for all steps, with 20 bins."""

    def project(axis=1, shift=0):
        flat = window(frames, axis, shift).reshape(len(frames), -1)
        return unmixing @ (flat - mean).T

    centre = project()
    edges = np.quantile(centre, np.linspace(0, 1, 21), axis=1).T
    edges[:, 0], edges[:, -1] = -np.inf, np.inf
    roots = {}
    for axis, sign in itertools.product((1, 0), (-1, 1)):
        start, counts = centre, []
        for whole in range(1, reach + 1):
            end = project(axis, sign * whole)
            for share in shares:
                rows = zip(start, end, edges, strict=True)
                counts.append([np.histogram(a + share * (b - a), e)[0] for a, b, e in rows])
            start = end
        roots[axis, sign] = np.sqrt(counts)
    steps = np.add.outer(range(reach), shares).ravel()
    sums = [((roots[axis, 1] - roots[axis, -1]) ** 2).sum(axis=(1, 2)) for axis in (1, 0)]
    return steps, np.array(sums) / (len(frames) * steps**2)


def reference_dependence(values):
    """The largest Σ_j≠i g_ij of (sample, component) values."""
    codes = np.array([np.digitize(v, np.linspace(v.min(), v.max(), 11)[1:-1]) for v in values.T])
    entropy = np.array([stats.entropy(np.bincount(code)) for code in codes])
    shared = np.zeros(len(codes))
    for i, code in enumerate(10 * codes[:-1]):
        tables = [np.bincount(code + other, minlength=100) for other in codes[i + 1 :]]
        information = entropy[i] + entropy[i + 1 :] - stats.entropy(tables, axis=1)
        shared[i] += information.sum()
        shared[i + 1 :] += information
    return (shared / entropy).max()


def reference_fit(fitted, same_start):
    """scikit-learn's FastICA from its own random start or, like ours, from the whitened pixels."""
    start = None
    if same_start:
        # scikit-learn whitens to principal axes. This turns them back to the nearest pixels.
        whitening = FastICA(max_iter=1, random_state=0).fit(fitted).whitening_
        left, _, right = np.linalg.svd(np.linalg.inv(whitening) / fitted.std(axis=0)[:, None])
        start = left @ right
    return FastICA(w_init=start, random_state=0).fit(fitted)


def reference(scene, same_start):
    """The recipe in double precision, on the same window and the same fitted frames."""
    samples = Shifted(scene, scene.target, CPU)
    frames = samples.read(0, samples.frames).numpy().astype(float)
    fitted, reserved = (samples.part(part).numpy().astype(float) for part in (False, True))
    stats.jarque_bera(fitted, axis=0)
    ica, fit_time = clocked(lambda: reference_fit(fitted, same_start))
    (steps, curves), curve_time = clocked(
        lambda: reference_curve(frames, ica.components_, ica.mean_)
    )
    dependence, pair_time = clocked(lambda: reference_dependence(ica.transform(reserved)))
    index, _ = choose_step(steps, curves.sum(axis=0), 0 * steps, 0 * steps[:, None])
    print("reference J_xx by step:", curves[0].round(3))
    print(f"reference: fit {fit_time:.0f} s, curve {curve_time:.0f} s, pairs {pair_time:.0f} s")
    return ica.n_iter_, steps[index], curves[:, index], dependence


def ours(frames):
    result = estimate_bound(frames, method="ica", device="cpu")
    record = result.diagnostics
    curve = result.tables["by_step"].query("parameter == 'x' and frames == @result.frames")
    print(result, record["components"], "components", record["convergence"])
    print("J_xx by step:", curve["fisher"].to_numpy().round(3), flush=True)
    fisher = np.diag(record["published_fisher"])
    return (
        record["convergence"]["iterations"],
        record["step"][0],
        fisher,
        record["largest_dependence"],
    )


def fits(scene, iterations=4):
    """Seconds for one iteration on whitened frames, less the cost of starting."""
    from picard import picard

    fitted = Shifted(scene, scene.target, CPU).part(reserved=False)
    basis, back = components.whiten(fitted)
    white = basis.rotated(back)(fitted)
    single, start = white.numpy(), np.eye(len(white))

    def own(count):
        fast_ica(white, lambda rotation: np.nan, [count])

    def sklearn(values):
        initial = start.astype(values.dtype)
        return lambda n: FastICA(whiten=False, w_init=initial, max_iter=n, tol=0).fit(values.T)

    runners = {
        "ours": own,
        "scikit-learn, float64": sklearn(single.astype(float)),
        "scikit-learn, float32": sklearn(single),
        "python-picard": lambda n: picard(single, whiten=False, w_init=start, max_iter=n, tol=0),
    }
    rows = []
    for name, run in runners.items():
        short, long = (clocked(lambda: run(n))[1] for n in (1, 1 + iterations))  # noqa: B023
        rows.append({"fit": name, "s per iteration": (long - short) / iterations})
    print(f"{white.shape[1]:,} frames, {len(white)} components")
    print_table(rows)


def starts(scene, iterations=10):
    """Both FastICAs from one start, ours from a random one, and the non-Gaussianity reached."""
    samples = Shifted(scene, scene.target, CPU)
    frames, fitted = samples.read(0, samples.frames).numpy(), samples.part(reserved=False)
    basis, back = components.whiten(fitted)
    random = torch.as_tensor(stats.ortho_group.rvs(len(back), random_state=0)).float()

    def own(white):
        return fast_ica(white, lambda rotation: np.nan, [iterations])[0]

    def sklearn(white):
        ica = FastICA(whiten=False, w_init=np.eye(len(white)), max_iter=iterations)
        return torch.as_tensor(ica.fit(white.double().numpy().T).components_).float()

    runs = {
        "sklearn, pixels": (sklearn, back),
        "ours, pixels": (own, back),
        "ours, random": (own, random),
    }
    for name, (fit, start) in runs.items():
        rotation = fit(basis.rotated(start)(fitted))
        found = basis.rotated(rotation @ start)
        # E log cosh y is 0.3746 for a unit Gaussian.
        contrast = (found(fitted).clamp(-30, 30).cosh().log().mean(1) - 0.3746).abs().sum()
        unmixing, mean = (found.matrix / found.deviation).numpy(), found.mean.numpy()
        _, curves = reference_curve(frames, unmixing, mean, 1, [1 / 6, 1])
        row = {"fit, start": name, "iterations": iterations, "contrast": float(contrast)}
        print_table([row | {"J_xx at 1/6 px": curves[0, 0], "J_xx at 1 px": curves[0, 1]}])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["whole", "ours", "fits", "starts"])
    parser.add_argument("--frames", type=int, default=125_000)
    parser.add_argument("--data", default="bench", help="bench, an exact model, or a .npy file")
    parser.add_argument("--same-start", action="store_true", help="for the reference in `whole`")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    stack = make_frames(arguments.data, arguments.frames)
    if arguments.part in ("fits", "starts"):
        scene = scenes_to_shift(load_frames(stack))[0]
        # scikit-learn ends by inverting its rotation, on which LAPACK's SVD can fail to converge.
        with mock.patch("scipy.linalg.pinv", lambda rotation, **_: rotation.T):
            {"fits": fits, "starts": starts}[arguments.part](scene)
    else:
        recipes = {"scatterscope": lambda: ours(stack)}
        if arguments.part == "whole":
            recipes["scikit-learn, NumPy"] = lambda: reference(
                scenes_to_shift(load_frames(stack))[0], arguments.same_start
            )
        table = []
        for recipe, work in recipes.items():
            (iterations, step, fisher, dependence), seconds = clocked(work)
            table.append(
                {"recipe": recipe, "s": seconds, "iterations": iterations, "step": step}
                | {"J_xx": fisher[0], "J_yy": fisher[1], "largest Σg": dependence}
            )
        print_table(table)
