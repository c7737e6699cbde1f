"""What only the values show: which axis counts the frames, and a colour mosaic."""

import numpy as np
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from scatterscope import InputError, load_frames
from scatterscope.frames.opening import open_stack


def scene(kind, shape, seed=0):
    rng = np.random.default_rng(seed)
    y, x = (np.arange(size) - size / 2 for size in shape[1:])

    def speckle(count):
        field = rng.normal(size=(2, count, *shape[1:]))
        intensity = (gaussian_filter(field, (0, 0, 1.5, 1.5), mode="wrap") ** 2).sum(axis=0)
        return 300 * intensity / intensity.mean()

    light = {
        "boiling": lambda: speckle(shape[0]),
        "frozen": lambda: speckle(1),
        "spot": lambda: 300 * np.exp(-(y[:, None] ** 2 + x**2) / 18),
        "star": lambda: 3000 * np.exp(-(y[:, None] ** 2 + x**2) / 0.8),
        "fringes": lambda: 200 + 150 * np.cos(x),
        "sensor": lambda: (
            3.0 * (np.arange(shape[1]) % 2)[:, None] + 3.0 * (np.arange(shape[2]) % 2)
        ),
        "rows": lambda: rng.normal(0, 4, (*shape[:2], 1)),
        "noise": lambda: 0,
    }[kind]()
    return rng.poisson(np.broadcast_to(light + 100, shape)).astype(np.uint16)


SHAPES = st.tuples(st.integers(8, 70), st.integers(16, 48), st.integers(16, 48))


@given(
    st.sampled_from(["boiling", "frozen", "spot", "star", "fringes", "sensor", "rows", "noise"]),
    SHAPES,
)
def test_an_ordinary_array_is_read_as_it_is(kind, shape):
    frames = load_frames(data := scene(kind, shape))
    np.testing.assert_array_equal(frames.to_array(), data)


@given(st.sampled_from(["boiling", "frozen", "spot"]), SHAPES, st.booleans())
def test_frames_on_the_unusual_axis_are_never_misread(tmp_path_factory, kind, shape, matlab):
    shape = (shape[0], shape[1], min(max(shape[2], shape[1] // 2 + 1), 2 * shape[1]))
    data, path = scene(kind, shape), tmp_path_factory.mktemp("axis") / f"a.{['npy', 'mat'][matlab]}"
    scipy.io.savemat(path, {"a": data}) if matlab else np.save(path, data.transpose(1, 2, 0))
    try:
        np.testing.assert_array_equal(open_stack(path).read(), data)
    except InputError as error:
        assert "--frame-axis" in str(error) and (shape[1] != shape[2] or len(set(shape)) == 1)


def test_a_square_at_the_other_end_is_settled_by_the_values_or_refused(tmp_path):
    np.save(tmp_path / "a.npy", data := scene("spot", (32, 32, 40)))
    np.testing.assert_array_equal(open_stack(tmp_path / "a.npy").read(), data)
    np.save(tmp_path / "b.npy", scene("noise", (32, 32, 40)))
    with pytest.raises(InputError, match="--frame-axis 2 or --frame-axis 0"):
        open_stack(tmp_path / "b.npy")


@pytest.mark.parametrize("kind", ["boiling", "spot", "noise"])
@pytest.mark.parametrize(
    ("filters", "place"),
    [
        ([[1, 0.1], [0.1, 0.03]], (0, 0)),
        ([[0.12, 0.02], [1, 0.12]], (1, 0)),
        ([[0.05, 0.97], [1, 0.2]], (0, 1)),
        ([[0.6, 1], [0.95, 0.5]], (0, 1)),
    ],
)
def test_one_colour_of_a_mosaic_is_used(kind, filters, place):
    light = scene(kind, (5, 49, 64)) * 10.0
    data = (light * np.tile(filters, (25, 32))[:49] + 100).astype(np.uint16)
    frames = load_frames(data)
    assert (frames.bin, frames.findings[0].code) == (2, "colour_mosaic")
    expected = data[:, place[0] : 48 : 2, place[1] :: 2]
    np.testing.assert_array_equal(frames.to_array(), expected)
    np.testing.assert_array_equal(frames.preparation.apply(data), expected)
    assert "--channel" in frames.findings[0].message
    assert "--channel" not in load_frames(data, channel=3).findings[0].message
    np.testing.assert_array_equal(load_frames(data, channel=3).to_array(), data[:, 1::2, 1::2])
    np.testing.assert_array_equal(load_frames(data, channel="all").to_array(), data)


def test_the_background_of_a_mosaic_is_that_of_the_same_pixels():
    dark = np.random.default_rng(0).integers(95, 105, (1, 32, 32))
    light = (scene("boiling", (4, 32, 32)) * np.tile([[0.1, 1], [0.02, 0.1]], (16, 16))).round()
    frames = load_frames(light + dark, background=dark, region=(3, 5, 20, 20))
    np.testing.assert_array_equal(frames.to_array(), light[:, 4:24:2, 3:23:2])
