import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft

from scatterscope import InputError, measure_speckle, plots

Y, X = np.mgrid[-1:1:160j, -1:1:160j]


def speckle(frames, size=160, grain=(3, 3), order=1, life=None):
    """Unit-mean sums of `order` patterns. A round pupil's grain is 0.5145 over its cutoff."""
    f = fft.fftfreq(size)
    pupil = np.hypot(f * grain[0], f[:, None] * grain[1]) < 0.5145
    noise = np.random.default_rng(0).normal(size=(frames, order, size, size, 2)) @ [1, 1j]
    memory = np.exp(-0.5 / life) if life else 0
    for t in range(1, frames):
        noise[t] = memory * noise[t - 1] + (1 - memory**2) ** 0.5 * noise[t]
    intensity = (np.abs(fft.ifft2(noise * pupil)) ** 2).sum(1)
    return intensity / intensity.mean()


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize("order", [1, 4])
@pytest.mark.parametrize(
    "envelope",
    [
        1,
        np.exp(-(X**2 + Y**2) / 0.6),
        np.hypot(X, Y) < 0.8,
        (1.2 + X) * np.linspace(1, 3, 16)[:, None, None],
    ],
    ids=["even", "beam", "disc", "flickering ramp"],
)
def test_neither_envelope_nor_offset_passes_for_contrast(order, envelope):
    found = measure_speckle(1000 * speckle(16, order=order) * envelope + 400)
    assert found.contrast == pytest.approx(order**-0.5, rel=0.025)
    assert found.gamma_order == pytest.approx(order, rel=0.05)
    assert found.grain_size == pytest.approx((3, 3), rel=0.03)
    assert found.offset == pytest.approx(400, rel=0.06)
    assert "not_gamma" not in codes(found)


@settings(max_examples=6)
@given(st.floats(2.5, 7), st.floats(2.5, 7), st.floats(1e-6, 1e6))
def test_the_grain_is_found_along_each_axis_at_any_brightness(x, y, brightness):
    found = measure_speckle(brightness * speckle(8, grain=(x, y)))
    assert found.grain_size == pytest.approx((x, y), rel=0.05)
    assert found.contrast == pytest.approx(1, rel=0.05)


def test_camera_noise_neither_raises_contrast_nor_narrows_grains():
    random = np.random.default_rng(1)
    counts = random.poisson(20 * speckle(16, grain=(4, 4))) + random.normal(100, 2, (16, 160, 160))
    found = measure_speckle(counts.round().astype(np.uint16))
    assert found.contrast == pytest.approx(1, rel=0.05)
    assert found.grain_size == pytest.approx((4, 4), rel=0.03)
    assert found.noise_share == pytest.approx(24 / 424, rel=0.2)


def test_averaging_by_pixels_or_exposure_is_not_taken_for_an_offset():
    sharp = speckle(60, life=3)
    for frames in (
        sharp.reshape(60, 40, 4, 40, 4).mean((2, 4)),
        sharp.reshape(4, 15, 160, 160).mean(1),
    ):
        assert measure_speckle(frames).contrast == pytest.approx(frames.std(), rel=0.03)


def test_speckle_finer_than_the_pixels_is_not_taken_for_noise():
    found = measure_speckle(np.random.default_rng(0).exponential(size=(4, 128, 128)))
    assert found.contrast == pytest.approx(1, rel=0.03)
    assert "undersampled" in codes(found)


def test_dark_frames_or_their_level_settle_a_doubtful_offset():
    frames = 1000 * speckle(3, order=16) + 100
    assert "offset_uncertain" in codes(measure_speckle(frames))
    for known in ({"offset": 100}, {"background": np.full((160, 160), 100.0)}):
        found = measure_speckle(frames, **known)
        assert found.contrast == pytest.approx(0.25, rel=0.03)
        assert "offset_uncertain" not in codes(found)


@pytest.mark.parametrize(("life", "part"), [(0.7, None), (6, None), (6, "::3")])
def test_decorrelation_counts_frames_of_the_source(life, part):
    found = measure_speckle(speckle(300, 64, life=life) + 0.3, slice=part)
    assert found.decorrelation_frames == pytest.approx(life, rel=0.05)


@pytest.mark.parametrize("static", [0.3, 1, 3])
def test_static_speckle_neither_lengthens_nor_hides_the_decorrelation(static):
    found = measure_speckle(speckle(120, 64, life=3) + static * speckle(1, 128)[:, :64, :64] + 0.3)
    assert found.decorrelation_frames == pytest.approx(3, rel=0.07)
    assert found.static_share == pytest.approx(static**2 / (1 + static**2), abs=0.06)
    assert not found.fixed_pattern


def test_camera_noise_on_still_speckle_is_no_decorrelation():
    light = 30 * np.random.default_rng(0).exponential(size=(64, 64)) + np.full((40, 1, 1), 5)
    assert np.isnan(measure_speckle(np.random.default_rng(1).poisson(light)).decorrelation_frames)


@pytest.mark.parametrize(
    ("frames", "order", "life", "offset"), [(100, 1, 2, None), (12, 4, None, 100)]
)
def test_edges_in_the_light_do_not_pass_for_speckle(frames, order, life, offset):
    bars = 1 + 0.6 * np.sign(np.sin(np.arange(96) / 3))
    flicker = np.linspace(1000, 2000, frames)[:, None, None]
    light = flicker * bars * speckle(frames, 96, order=order, life=life)
    found = measure_speckle(light + 100, offset=offset)
    assert found.fixed_pattern
    assert found.contrast == pytest.approx(order**-0.5, rel=0.03)
    assert found.grain_size == pytest.approx((3, 3), rel=0.03)
    assert life is None or found.decorrelation_frames == pytest.approx(life, rel=0.05)


def test_speckle_that_changes_among_few_modes_keeps_its_full_contrast():
    random, pupil = np.random.default_rng(0), np.hypot(*np.meshgrid(*[fft.fftfreq(96)] * 2)) < 0.17
    modes = fft.ifft2(random.normal(size=(4, 96, 96, 2)) @ [1, 1j] * pupil)
    found = measure_speckle(
        np.abs(np.tensordot(np.exp(7j * random.random((40, 4))), modes, 1)) ** 2
    )
    assert found.contrast == pytest.approx(1, rel=0.04)


@pytest.mark.parametrize("offset", [0, 100, 1000])
def test_where_the_offset_is_in_doubt_the_answer_is_a_range_that_holds_the_contrast(offset):
    blurred = speckle(80, 96, life=3).reshape(4, 20, 96, 96).mean(1)
    found = measure_speckle(1000 * blurred + offset)
    low, high = found.contrast_range
    assert 0.99 * low < blurred.std() < 1.01 * high < 1.6 * low
    assert f"contrast {low:.2f} to {high:.2f}" in found.summary()[0][1]


def test_still_speckle_has_contrast_but_no_decorrelation():
    found = measure_speckle(np.repeat(speckle(1, 256), 6, 0))
    assert found.contrast == pytest.approx(1, rel=0.05)
    assert found.to_dict()["decorrelation_frames"] is None
    assert "not_decorrelated" in codes(found)


def test_a_z_stack_gives_the_axial_size_and_the_depth_of_field():
    f = np.hypot(*np.meshgrid(*[fft.fftfreq(128)] * 2))
    modes = np.random.default_rng(0).normal(size=(128, 128, 2)) @ [1, 1j] * (f < 0.15)
    z = np.arange(40)[:, None, None] * 20.0
    found = measure_speckle(
        np.abs(fft.ifft2(modes * np.exp(-0.5j * np.pi * z * f**2))) ** 2,
        z_step=20,
        pixel_size=1,
        magnification=2,
    )
    # The correlation is sinc²(λ z f² / 2), whose half height lies at an argument of 0.443.
    axial = 4 * 0.443 / (0.5 * 0.15**2)
    assert (found.axial_size, found.depth_of_field) == pytest.approx((axial, axial / 4), rel=0.05)
    assert found.grain_size == pytest.approx([0.5145 / 0.15 / 2] * 2, rel=0.05)


def test_lengths_stay_unbinned_pixels():
    found = measure_speckle(speckle(30, grain=(10, 10)) + 1, bin=2)
    assert found.grain_size == pytest.approx((10, 10), rel=0.05)


def test_the_map_shows_where_the_contrast_differs():
    found = measure_speckle(np.where(X < 0, speckle(12), speckle(12, order=4)), offset=0)
    assert np.mean(found.contrast_map[:, :60]) == pytest.approx(1, rel=0.05)
    assert np.mean(found.contrast_map[:, 100:]) == pytest.approx(0.5, rel=0.05)


def test_the_spectrum_ends_at_twice_the_pupils_cutoff():
    data = plots(measure_speckle(speckle(8, grain=(3, 6))))["spectrum"].data
    lit = data[data["log10 power"] > -1.5]
    assert (lit["x"].max(), lit["y"].max()) == pytest.approx((1.029 / 3, 1.029 / 6), rel=0.15)


def test_the_command_writes_a_report(cli, tmp_path):
    np.save(tmp_path / "frames.npy", speckle(5, 64))
    result = cli("speckle", tmp_path / "frames.npy", "--out", tmp_path / "report", "--json").json
    assert {"contrast", "grain_size", "gamma_order", "decorrelation_frames"} <= result.keys()
    assert len(list((tmp_path / "report" / "figures").glob("*.pdf"))) == 5


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (np.full((3, 32, 32), 7), {}, "uniform"),
        (speckle(3, 32)[:, :4], {}, "too small"),
        (speckle(3, 32), {"offset": 50}, "not below the light"),
        (speckle(2, 32), {"z_step": 5}, "planes"),
    ],
)
def test_what_cannot_be_measured_is_refused(frames, options, message):
    with pytest.raises(InputError, match=message):
        measure_speckle(frames, **options)


def test_measured_speckle(measured):
    glue = measure_speckle(measured / "drying-glue", channel="red")
    assert 0.05 < glue.contrast < 0.5
    assert 0.5 < glue.decorrelation_frames < 16
    ground_glass = measure_speckle(measured / "diffusers" / "diffuser3", slice=":8")
    assert 0.7 < ground_glass.contrast < 1
    assert 2 < min(ground_glass.grain_size) < 5


@pytest.mark.parametrize(("order", "grain", "offset"), [(9, 7, 100), (4, 8, 0)])
def test_a_narrow_beam_does_not_pass_for_coarse_speckle_of_low_contrast(order, grain, offset):
    light = 1000 * speckle(30, grain=(grain, grain), order=order) * np.exp(-(X**2 + Y**2) / 0.8)
    found = measure_speckle(np.random.default_rng(1).poisson(light) + offset)
    assert found.contrast == pytest.approx(order**-0.5, rel=0.05)
    assert found.grain_size == pytest.approx((grain, grain), rel=0.05)


@pytest.mark.parametrize("stuck", [0, 65535])
def test_hot_and_dead_pixels_change_nothing(stuck):
    frames = 1000 * speckle(10, grain=(4, 4)) + 500
    frames[:, ::23, 5::17] = stuck
    found = measure_speckle(frames)
    assert found.contrast == pytest.approx(1, rel=0.03)
    assert found.offset == pytest.approx(500, rel=0.03)
    assert "bad_pixels" in codes(found)
