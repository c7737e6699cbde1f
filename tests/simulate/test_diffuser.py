from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import j1

from scatterscope import InputError, measure_speckle
from scatterscope.simulate import protocol
from scatterscope.simulate.diffuser import DiffuserBench
from scatterscope.simulate.fibre import FibreBench
from scatterscope.simulate.objects import digits
from scatterscope.simulate.relay import centred

SMALL = DiffuserBench(object_width=600.0, distance=10_000.0, pixels=64)
WHITE = np.ones((28, 28))


def light(bench, amplitude, diffuser=1, displacement=0.0, defocus=(0.0,)):
    """Noiseless frames, in units of the illumination."""
    shots = pd.DataFrame({"defocus": defocus}).assign(
        diffuser=diffuser, displacement=displacement, object=0
    )
    frames = np.empty((len(shots), bench.pixels, bench.pixels))
    for rows, block in bench.light(torch.tensor(amplitude[None]).float(), shots):
        frames[rows] = block.numpy()
    return frames / (bench.exposure(diffuser) if isinstance(bench, DiffuserBench) else 1)


def radius(count, spacing):
    x = centred(count, spacing)
    return np.hypot(x[:, None], x)


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("defocus", [0.0, -3000.0, 8000.0])
def test_a_gaussian_beam_spreads_as_theory_says(defocus):
    bench, waist = replace(SMALL, pixel_size=3.0, pixels=160), 60.0
    frame = light(bench, np.exp(-((radius(28, 600 / 28) / waist) ** 2)), 0, 0.0, [defocus])[0]
    focus = waist * bench.magnification
    width = focus * np.hypot(1, defocus * bench.wavelength / (np.pi * focus**2))
    expected = (focus / width) ** 2 * np.exp(-2 * (radius(160, 3.0) / width) ** 2)
    assert np.abs(frame - expected).max() < 0.005 * expected.max()


def test_a_point_gives_the_airy_pattern():
    bench = replace(SMALL, object_width=30.0, object_pixels=15, distance=500.0, pixel_size=0.5)
    point = np.zeros((15, 15))
    point[7, 7] = 1
    frame = light(bench, point, 0)[0]
    v = np.pi * bench.iris * radius(64, 0.5) / (bench.wavelength * bench.focal_lengths[1])
    airy = (2 * j1(v) / v) ** 2
    assert np.abs(frame / frame.max() - airy / airy.max()).max() < 0.005


def test_energy_is_kept_but_for_what_the_iris_stops():
    bench, amplitude = replace(SMALL, pixels=256), np.exp(-((radius(28, 1) / 7) ** 2))
    given = np.sum(amplitude**2) * (600 / 28) ** 2
    pixel_area = (bench.pixel_size / bench.magnification) ** 2
    assert light(bench, amplitude, 0).sum() * pixel_area == pytest.approx(given, rel=1e-3)
    # Square facets with independent phases spread light as sinc²(facet · f).
    f = centred(401, bench.cutoff / 200)
    spread = (bench.facet * np.sinc(bench.facet * f)) ** 2 * (f[1] - f[0]) / bench.facet
    passed = np.sum(np.outer(spread, spread) * (radius(401, f[1] - f[0]) < bench.cutoff))
    assert light(bench, amplitude).sum() * pixel_area == pytest.approx(given * passed, rel=0.06)


def test_the_image_is_upright_and_magnified():
    y, x = np.meshgrid(*[centred(28, 600 / 28)] * 2, indexing="ij")
    frame = light(SMALL, np.exp(-((x - 120) ** 2 + (y + 60) ** 2) / 50**2), 0)[0]
    at = centred(64, SMALL.pixel_size) / frame.sum()
    assert [frame.sum(0) @ at, frame.sum(1) @ at] == pytest.approx([75, -37.5], abs=0.1)


def test_a_camera_moved_back_focuses_on_a_diffuser_moved_forward():
    bench, spot = replace(SMALL, pixels=128), np.exp(-((radius(28, 1) / 4) ** 2))
    focus = 12_000 * bench.magnification**2
    frames = light(bench, spot, 1, 2000.0, [focus - 800, focus, focus + 800])
    before, sharp, after = np.sum(frames * radius(128, 1) ** 2, (1, 2)) / frames.sum((1, 2))
    assert sharp < 0.8 * min(before, after)


def test_a_finer_and_wider_grid_gives_the_same_frame():
    digit = digits(4)[0][3] / 255
    frame = light(SMALL, digit)[0]
    finer = light(replace(SMALL, spacing=SMALL.coarsest_spacing / 2), digit)[0]
    wider = light(SMALL, digit, defocus=[0.0, -15_000.0])[0]
    assert correlation(frame, finer) > 0.9999
    assert correlation(frame, wider) > 0.995
    assert finer.mean() == pytest.approx(frame.mean(), rel=1e-3)


def test_speckle_sizes_follow_the_formulas_under_full_illumination():
    bench = replace(SMALL, object_width=1200.0, distance=6000.0, pixel_size=2.0, pixels=128)
    stack = light(bench, WHITE, defocus=np.arange(-6, 7) * 70.0)
    found = measure_speckle(stack, z_step=70, pixel_size=2.0)
    assert found.grain_size == pytest.approx([0.632 * 125 / 14] * 2, rel=0.1)
    assert found.axial_size == pytest.approx(7.1 * 0.632 * (125 / 14) ** 2, rel=0.1)


def test_identity_displacement_and_defocus_each_decorrelate_the_speckle():
    bench = replace(SMALL, object_width=1200.0)
    frame = light(bench, WHITE)
    assert correlation(frame, light(bench, WHITE, 1, 30.0)) > 0.95
    for change in ((2,), (1, 3000.0), (1, 0.0, [1500.0])):
        assert abs(correlation(frame, light(bench, WHITE, *change))) < 0.15


def test_a_frame_does_not_depend_on_the_company_it_is_made_in():
    objects = digits(5)[0]
    shots = protocol.Protocol(5, 2, 1, 2, 1, ((0, -500),), ((0, 500), (900, 0))).shots()
    together = protocol.frames(SMALL, objects, shots)
    for row in (0, 7, len(shots) - 1):
        assert (
            correlation(together[row], protocol.frames(SMALL, objects, shots[row : row + 1])) > 0.98
        )


def test_geometries_that_would_alias_are_refused():
    with pytest.raises(InputError, match=r"would alias.*at most 5\.6"):
        replace(SMALL, spacing=8.0)
    with pytest.raises(InputError, match="would alias on any grid"):
        light(DiffuserBench(iris=60_000.0), WHITE)


def test_the_papers_split():
    shots = protocol.PRESETS["paper"][1].shots()
    train = shots[shots["split"] == "train"]
    assert len(train) == 4200
    assert (train["diffuser"].max(), train["object"].max()) == (4, 349)
    assert len(shots) == 5 * 400 * 31


def test_the_fibre_is_linear_in_the_field_and_fully_developed():
    bench, (a, b) = FibreBench(modes=600), np.random.default_rng(0).random((2, 28, 28))
    both = light(bench, a + b) + light(bench, a - b)
    assert both == pytest.approx(2 * light(bench, a) + 2 * light(bench, b), abs=0.5)
    core = light(bench, WHITE)[0][radius(128, 1) < 63]
    assert core.mean() == pytest.approx(bench.brightness, rel=0.1)
    assert core.std() / core.mean() == pytest.approx(1, rel=0.1)
    with pytest.raises(InputError, match="no defocus"):
        light(bench, a, defocus=[5.0])
