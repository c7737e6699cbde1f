import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from scatterscope import InputError
from scatterscope.simulate.acquisition import grid_positions, stacks
from scatterscope.simulate.camera import Camera
from scatterscope.simulate.medium import Flow
from scatterscope.simulate.target import TargetBench

QUIET = Camera(gain=1e6, read_noise=0, offset=10)


def centroid(frame):
    y, x = np.indices(frame.shape) - (np.array(frame.shape)[:, None, None] - 1) / 2
    return np.array([np.sum(x * frame), np.sum(y * frame)]) / frame.sum()


@pytest.mark.parametrize(
    ("thickness", "peak", "contrast", "floor"), [(1.7, 23_000, 0.2, None), (5, 4000, 0.85, 1200)]
)
def test_presets_match_the_published_frames(thickness, peak, contrast, floor):
    frames = TargetBench(thickness).frames(600, seed=3).astype(np.float32)
    mean = frames.mean(0)
    assert mean.max() == pytest.approx(peak, rel=0.15)
    assert (frames.std(0) / mean)[56:72, 56:72].mean() == pytest.approx(contrast, rel=0.15)
    profile = mean[60:68].mean(0) - np.median(mean)
    assert np.sum(profile > profile.max() / 2) == pytest.approx(25, rel=0.15)
    if floor:
        assert np.median(mean[:8]) == pytest.approx(floor, rel=0.15)


@given(st.floats(-9, 9), st.floats(-5, 5))
def test_the_target_is_where_it_was_put(x, y):
    bench = TargetBench(0, target_size=30, shape=(64, 96), vibration=0, camera=QUIET)
    frame = bench.frames([[x, y]])[0] - 10.0
    assert centroid(frame**2) == pytest.approx([x, y], abs=0.005)


def test_a_users_image_keeps_its_orientation_and_aspect():
    image = np.zeros((2, 4))
    image[0, 3] = 1
    bench = TargetBench(0, target=image, target_size=80 * 6.5 / 2.9, vibration=0, camera=QUIET)
    assert centroid((bench.frames(1)[0] - 10.0) ** 2) == pytest.approx([30, -10], abs=0.05)


def test_the_cross_is_symmetric_with_dark_corners():
    frame = TargetBench(0, target="cross", vibration=0, camera=QUIET).frames(1)[0].astype(float)
    assert np.abs(frame - frame[::-1].T).max() <= 1
    assert frame[64 + 18, 64 + 18] < 0.02 * frame[64, 64 + 18]


@pytest.mark.parametrize("brightness", [3000, 90_000])
def test_binned_frames_are_the_mean_of_pixels_even_where_these_saturate(brightness):
    bench = TargetBench(4.2, shape=(48, 64), brightness=brightness, camera=QUIET)
    where = np.tile([1.3, -2.1], (5, 1))
    pixels = bench.frames(where).reshape(5, 12, 4, 16, 4).mean((2, 4))
    assert bench.frames(where, bin=4) == pytest.approx(pixels, abs=0.6)


def test_vibration_has_the_given_spread():
    bench = TargetBench(0, shape=(64, 64), vibration=1.5, camera=QUIET)
    found = [centroid(frame - 10) * 4 * bench.pitch for frame in bench.frames(800, bin=4)]
    assert np.std(found, axis=0) == pytest.approx([1.5, 1.5], rel=0.08)


def test_the_static_speckle_outlives_seeds_and_slowly_changes():
    bench, hidden = TargetBench(5, static_share=0.5), np.full((400, 2), np.nan)

    def mean(seed, start):
        return bench.frames(hidden, bin=4, times=start + np.arange(400), seed=seed).mean(0).ravel()

    assert np.corrcoef(mean(0, 0), mean(1, 0))[0, 1] > 0.95
    assert np.corrcoef(mean(0, 0), mean(1, 100_000))[0, 1] == pytest.approx(1 / np.e, abs=0.15)


def test_the_flow_remembers_across_blocks_and_gaps():
    flow = Flow((20_000,), 0.7, torch.Generator().manual_seed(0))
    times = torch.tensor([0.0, 1, 4, 5, 7], dtype=torch.float64)
    noise = torch.cat([flow.advance(times[:2]), flow.advance(times[2:])])
    covariance = (noise @ noise.conj().T).real / noise.shape[1]
    assert covariance.numpy() == pytest.approx(
        (0.7 ** (times[:, None] - times).abs()).numpy(), abs=0.03
    )


@pytest.mark.parametrize("light", [0.0, 4.0, 3000.0])
@pytest.mark.parametrize("pixels", [1, 16])
def test_camera_noise_is_shot_plus_read_plus_rounding(light, pixels):
    camera, generator = Camera(gain=0.5, read_noise=2), torch.Generator().manual_seed(0)
    even = torch.full((100_000,), light)
    counts = (
        camera.expose(even, generator)
        if pixels == 1
        else camera.expose_binned(even, pixels, generator)
    )
    assert counts.mean().item() == pytest.approx(100 + light, rel=1e-3)
    assert counts.var().item() == pytest.approx((light / 0.5 + 16 + 1 / 12) / pixels, rel=0.02)


def test_the_grid_snakes_one_step_at_a_time():
    stops = grid_positions(25, 3.0)
    assert len(np.unique(stops, axis=0)) == 25
    assert np.abs(np.diff(stops, axis=0)).sum(1) == pytest.approx(3)
    assert stops.mean(0) == pytest.approx(0)


@given(st.integers(100, 999))
def test_the_papers_order_holds_for_any_number_of_frames(frames):
    where = stacks("paper", frames, None, 12.0)["frames"]
    assert len(where) == frames
    assert np.isnan(where[::2]).all()
    assert not where[1::4].any()
    assert len(np.unique(where[3::4], axis=0)) == 25


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"thickness": -1}, "thickness must be at least 0 and at most 20"),
        ({"grain": 0.2}, "grain"),
        ({"target": "sqare"}, "Did you mean 'square'"),
        ({"target_size": 1000}, "target size"),
        ({"correlation": float("nan")}, "correlation"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        TargetBench(**settings)


def test_a_target_outside_the_frame_is_refused():
    with pytest.raises(InputError, match=r"target's y \(px\) must be at least -64"):
        TargetBench().frames([[0, 0], [np.nan, np.nan], [3, 70]])
