"""Each stage of the published method, against theory or an independent computation."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.decomposition import FastICA
from sklearn.metrics import mutual_info_score
from torch.utils._python_dispatch import TorchDispatchMode

from scatterscope.bound.ica import components
from scatterscope.bound.ica.dependence import chance_dependence, dependence
from scatterscope.bound.ica.histograms import Bins, fisher_information, jackknife
from scatterscope.bound.ica.rotation import fast_ica
from scatterscope.bound.ica.step import choose_step, trusted_steps

STEPS = np.arange(1, 25) / 12
EXACT = np.zeros((24, 1))


@pytest.fixture
def tensor(device):
    return lambda values: torch.as_tensor(values, dtype=torch.float32, device=device)


def array(values):
    return values.cpu().numpy()


class ReadBacks(TorchDispatchMode):
    """Counts the operations that make the host wait for a GPU."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        self.count += bool(waits & set(operation.tags))
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("rank", [1, 5, 11, 12])
@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_whitening_finds_the_rank_in_single_precision(tensor, rank, offset, unit):
    rng = np.random.default_rng(rank)
    samples = rng.normal(size=(2000, rank)) @ np.linalg.qr(rng.normal(size=(12, 12)))[0][:rank]
    samples = np.column_stack([samples + offset, np.full(2000, 0.1)])
    samples[:, 0] *= unit
    basis, turn = components.whiten(tensor(samples))
    white = array(basis.rotated(turn)(tensor(samples)))
    np.testing.assert_allclose(white @ white.T / 2000, np.eye(rank), atol=0.02)


def test_half_precision_does_not_drown_faint_components(tensor):
    samples = np.random.default_rng(0).normal(size=(3000, 240))
    samples[:, :10] = samples[:, 10:20] + 1e-3 * samples[:, :10]
    basis, _ = components.whiten(tensor(samples))
    np.testing.assert_allclose(array(basis(tensor(samples))).var(axis=1), 1, rtol=0.01)


def test_gaussian_samples_pass_the_test_and_slightly_skewed_ones_do_not(tensor):
    rng = np.random.default_rng(0)
    p_values = [components.gaussianity(tensor(rng.normal(size=(20, 4000))), 1) for _ in range(40)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert components.gaussianity(tensor(rng.poisson(50, (20, 4000))), 1) < 1e-6


@pytest.mark.parametrize("count", [6, 210])
def test_fastica_unmixes_independent_sources(tensor, count):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(20_000, count))
    sources[:, 0] = rng.uniform(-2.5, 2.5, 20_000)
    mixing = np.eye(count) + 0.7 * np.eye(count, k=1)
    basis, turn = components.whiten(tensor(sources @ mixing))
    white = basis.rotated(turn)(tensor(sources @ mixing))
    rotation, convergence = fast_ica(white, lambda rotation: np.nan)
    match = np.abs(array(rotation @ white) @ stats.zscore(sources)) / 20_000
    assert convergence.stopped == "converged" and match.max(axis=0).min() > 0.97


def test_the_rotation_is_that_of_scikit_learn_even_from_a_random_start(tensor):
    rng = np.random.default_rng(0)
    sources = np.r_[rng.exponential(size=(20, 10_000)), rng.uniform(size=(10, 10_000))]
    mixed = tensor(sources.T @ rng.normal(size=(30, 30)))
    white = components.whiten(mixed)[0](mixed)
    rotation, _ = fast_ica(white, lambda rotation: np.nan)
    peer = FastICA(whiten=False, random_state=0, tol=1e-6).fit(array(white).T.astype(float))
    assert np.abs(array(rotation) @ peer.components_.T).max(axis=0).min() > 0.999


def test_iterations_between_two_checks_read_nothing_from_the_device(tensor):
    white, counts = tensor(np.random.default_rng(0).normal(size=(30, 2000))), []
    for iterations in (2, 20):
        with ReadBacks() as read_backs:
            fast_ica(white, lambda rotation: np.nan, [iterations])
        counts.append(read_backs.count)
    assert 0 < counts[0] == counts[1]


def test_fastica_stops_when_j_has_settled_or_says_that_it_has_not(tensor):
    white = tensor(np.random.default_rng(0).normal(size=(30, 2000)))
    _, settled = fast_ica(white, lambda rotation: 7.0)
    values = iter(2.0 ** np.arange(100))
    _, restless = fast_ica(white, lambda rotation: next(values))
    assert (settled.stopped, settled.iterations, restless.stopped) == ("settled", 20, "limit")


@pytest.mark.parametrize("count", [2, 3, 7, 20, 30])
def test_bins_are_filled_equally(tensor, count):
    values = tensor(np.random.default_rng(count).exponential(size=(3, 40_000)))
    fillings = array(Bins(values, count).count(values)[0])
    assert (fillings.sum(axis=1) == 40_000).all()
    np.testing.assert_allclose(fillings, 40_000 / count, rtol=0.07)


@pytest.mark.parametrize("rate", [0.02, 1.5])
def test_ties_are_not_split_even_by_rounding(tensor, rate):
    counts = tensor(np.random.default_rng(0).poisson(rate, (1, 20_000)))
    bins = Bins(counts, 20)
    fillings = array(bins.count(counts - 1e-4, counts + 1e-4, [0, 1])[:, 0])
    np.testing.assert_array_equal(fillings[0], fillings[1])
    assert fillings[0][fillings[0] > 0][0] == (counts == 0).sum()


def test_counts_along_a_line_are_those_of_the_interpolated_values(tensor):
    start, end = tensor(np.random.default_rng(0).normal(size=(2, 150, 3000)))
    bins = Bins(start, 10)
    along, direct = bins.count(start, end, [0.3, 1])[0], bins.count(0.7 * start + 0.3 * end)[0]
    assert (along - direct).abs().max() <= 1


def test_equations_s8_and_s10_give_the_information_of_a_known_law():
    # Two unit Gaussians with means (θ₁ + θ₂, 2 θ₂) have J = [[1, 1], [1, 5]].
    edges, slopes, steps = stats.norm.ppf(np.linspace(0, 1, 2001)), [[1, 0], [1, 2]], [0.01, 0.02]
    means = np.array([[-1], [1]]) * (np.array(slopes) * np.c_[steps])[:, None]
    counts = 1e6 * np.diff(stats.norm.cdf(edges - means[..., None]))
    counts[:, 1] *= 3
    fisher = fisher_information(counts[None], np.array([steps]))[0]
    np.testing.assert_allclose(fisher, [[1, 1], [1, 5]], rtol=2e-3)


def test_the_jackknife_measures_the_noise_floor():
    counts = np.random.default_rng(0).multinomial(2000, [0.1] * 10, (8, 1, 1, 2, 400))
    steps, floor = np.array([[0.1]]), 400 * 9 / (2 * 16_000 * 0.1**2)
    assert fisher_information(counts.sum(axis=0), steps).item() == pytest.approx(floor, rel=0.07)
    assert abs(jackknife(counts, steps).mean()) < 0.07 * floor


@pytest.mark.parametrize(("count", "samples"), [(1, 3000), (4, 3000), (7, 3000), (7, 100_000)])
def test_dependence_is_mutual_information_over_entropy(tensor, count, samples):
    values = np.random.default_rng(0).normal(size=(count, samples)).cumsum(axis=0)
    codes = [np.digitize(v, np.linspace(v.min(), v.max(), 11)[1:-1]) for v in values]
    expected = [[mutual_info_score(a, b) / mutual_info_score(a, a) for b in codes] for a in codes]
    np.testing.assert_allclose(dependence(tensor(values)), expected, atol=1e-4)
    assert chance_dependence(tensor(values)) < 0.01


def test_a_tilted_plateau_starts_where_the_second_derivative_vanishes():
    # 0.02/s² − s² has its inflection at s⁴ = 0.06.
    floor = 0.02 / STEPS**2
    index, regime = choose_step(STEPS, 10 + floor - STEPS**2, floor, EXACT)
    assert (STEPS[index], regime) == (pytest.approx(0.06**0.25, abs=0.1), "plateau")


def test_without_a_plateau_the_threshold_on_fluctuations_decides():
    curve = 10 + 1 / STEPS
    index, regime = choose_step(STEPS, curve, 1 / STEPS, EXACT)
    # The second derivative's spread falls as s⁻⁴, from the window about s = 1.75.
    assert (STEPS[index], regime) == (pytest.approx(1.75 / 10**0.25, abs=0.1), "no plateau")


def test_an_oscillation_gives_its_first_minimum_unless_it_is_noise():
    curve = 10 + np.cos(2 * np.pi * STEPS) - 0.1 * STEPS
    index, regime = choose_step(STEPS, curve, 0 * STEPS, EXACT)
    assert (STEPS[index], regime) == (0.5, "oscillation")
    assert STEPS[trusted_steps(STEPS, curve, EXACT, index)][[0, -1]].tolist() == [0.5, 1.5]
    assert choose_step(STEPS, curve, 0 * STEPS, np.eye(24))[1] != "oscillation"
