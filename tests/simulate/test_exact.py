import numpy as np
import pytest
from scipy import stats

from scatterscope.simulate.exact import Grain, LogNormal, Photons, SpecklePixels, mixed_gaussians

SMALL = {"shape": (10, 14), "width": 1.8, "centre": (5.2, 4.4)}


@pytest.mark.parametrize(
    "model",
    [SpecklePixels(coherent=8, scale=2, **SMALL), Photons(**SMALL)],
    ids=["speckle", "photons"],
)
def test_the_information_is_the_variance_of_the_score(model):
    step = 1e-3 * np.eye(2)
    frames = model.sample(8000).astype(float)
    scores = (model.log_likelihood(frames, step) - model.log_likelihood(frames, -step)) / 2e-3
    assert np.cov(scores.T) == pytest.approx(model.fisher(), abs=0.05 * model.fisher().max())


def test_scaled_speckle_has_the_information_of_an_exponential_law():
    model = SpecklePixels(scale=300)
    low, high = np.log(1 + 300 * model.spot([(-1e-4, 0), (1e-4, 0)]))
    assert model.fisher()[0, 0] == pytest.approx((((high - low) / 2e-4) ** 2).sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "gaussian"), [(Grain(shape=(7, 6)), np.asarray), (LogNormal(shape=(7, 6)), np.log)]
)
def test_the_gaussian_models_information_is_their_divergence_over_a_step(model, gaussian):
    low, high = (gaussian(model.sample(60_000, (x, 0))).reshape(60_000, -1) for x in (-0.1, 0.1))
    first, second = (stats.multivariate_normal(s.mean(0), np.cov(s.T)) for s in (low, high))
    divergence = (first.logpdf(low) - second.logpdf(low)).mean()
    assert 2 * divergence / 0.2**2 == pytest.approx(model.fisher()[0, 0], rel=0.05)


def test_x_runs_along_columns_and_y_along_rows():
    mean = Photons(shape=(21, 31), peak=300).sample(20, (4, -3)).mean(axis=0)
    assert np.unravel_index(mean.argmax(), mean.shape) == (7, 19)


def test_correlated_photons_keep_the_poisson_law():
    counts = Photons(shape=(4, 4), peak=0).sample(20_000, correlation=0.7)
    assert (counts.mean(), counts.var()) == pytest.approx((10, 10), rel=0.03)
    assert np.corrcoef(counts[1:].ravel(), counts[:-1].ravel())[0, 1] == pytest.approx(
        0.7, abs=0.01
    )


def test_the_papers_mixture_has_rank_49():
    assert np.linalg.matrix_rank(mixed_gaussians(500), tol=1e-3) == 49
