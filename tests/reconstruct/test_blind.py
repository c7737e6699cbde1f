"""`reconstruct blind`, on speckle from generators that share no code with it."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy import ndimage
from sklearn.datasets import load_sample_image
from torch.utils._python_dispatch import TorchDispatchMode

import scatterscope as ss
from scatterscope.reconstruct.blind import images
from scatterscope.reconstruct.blind.deconvolution import Deconvolution
from scatterscope.reconstruct.blind.speckle import Speckle, fluctuations
from scatterscope.reconstruct.blind.spectrum import Spectrum

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import blind_data as data

#: Operations that read a value back, or upload one.
WAITS = ("_local_scalar_dense", "nonzero", "lift_fresh")
LETTER = np.zeros((256, 256), np.float32)
LETTER[20:236, 60:96] = LETTER[20:56, 60:200] = LETTER[110:146, 60:160] = 1


def codes(result):
    return {finding.code for finding in result.findings}


def score(result, place, shown, size):
    """The correlation with `shown`, `size` wide, as it stands: only its place is free."""
    return data.score(result.objects[place], shown, size / result.scale)


def incoherent(shown=LETTER, seed=0, **bench):
    bench = {"cells": 14, "pixels": 448, "reach": 3} | bench
    return data.memory(np.float32(shown), np.random.default_rng(seed), **bench)


@pytest.mark.parametrize("kind", data.KINDS)
def test_incoherent_objects_come_out_upright_and_to_scale(kind, device):
    frames, objects = data.simulated("memory", kind, 2, seed=7, pixels=640)
    result = ss.reconstruct_blind(frames, device=device)
    assert result.geometry == "memory" and result.upright.all()
    for place, shown in enumerate(objects):
        assert score(result, place, shown, 62) == pytest.approx(result.confidence[place], abs=0.08)
    assert result.confidence.min() > 0.85


def test_an_object_in_laser_light_comes_out_though_its_speckle_is_undersampled(device):
    frame = data.coherent(LETTER, np.random.default_rng(0), pixels=384, band=0.65)
    result = ss.reconstruct_blind(frame, device=device)
    assert result.geometry == "coherent" and "half_turn_unknown" in codes(result)
    assert either_way_up(result, LETTER, 0.65) > 0.93
    # The generator's blur and pixels give log T ≈ −4π² (0.4² + 1/12) k².
    assert result.transfer[0] == pytest.approx(-2.4, abs=0.6)


def test_a_diffuser_that_sends_light_straight_on_settles_the_half_turn():
    for shown in (LETTER, LETTER[::-1, ::-1]):
        result = ss.reconstruct_blind(data.coherent(shown, np.random.default_rng(1), 384, tilt=0.7))
        assert result.upright[0] and score(result, 0, shown, 0.4) > 0.88


def test_an_outline_is_not_taken_for_the_symmetric_one_of_equal_widths():
    canvas = Image.new("F", (256, 256))
    ImageDraw.Draw(canvas).line([(250, 150), (30, 235), (65, 10), (250, 150)], 1.0, 14)
    triangle = np.asarray(canvas)
    frame = data.coherent(triangle, np.random.default_rng(0), pixels=384, band=0.3)
    result = ss.reconstruct_blind(frame)
    assert either_way_up(result, triangle, 0.3) > 0.8


def either_way_up(result, shown, size):
    return max(score(result, 0, turn, size) for turn in (shown, shown[::-1, ::-1]))


def test_a_nearly_filled_letter_is_not_taken_for_a_bare_beam():
    shown = data.text("B", bold=True, swell=8)
    result = ss.reconstruct_blind(data.coherent(shown, np.random.default_rng(2)))
    assert result.recovered[0] and either_way_up(result, shown, 0.4) > 0.88


def test_a_thin_outline_gets_a_finer_fit_and_a_confidence_to_match(device):
    rng = np.random.default_rng(2)
    shown = data.outline(3, 5, rng)
    result = ss.reconstruct_blind(data.coherent(shown, rng, 256, 0.35), device=device)
    found = either_way_up(result, shown, 0.35)
    assert found > 0.72 and result.confidence[0] == pytest.approx(found, abs=0.1)
    assert "detail_unresolved" in codes(result)


@pytest.mark.parametrize(("word", "seed"), [("MIRROR", 5), ("interference", 2)])
def test_a_word_that_the_frame_cannot_resolve_is_not_passed_off_as_a_line(word, seed):
    frame = data.coherent(data.text(word), np.random.default_rng(seed), 384, 0.3)
    result = ss.reconstruct_blind(frame)
    assert result.geometry == "coherent" and result.confidence[0] < 0.87
    assert codes(result) & {"detail_unresolved", "not_recovered"}


def test_a_large_bold_letter_comes_out_in_incoherent_light(device):
    shown = data.text("R", bold=True)
    frame = incoherent(shown, cells=50, pixels=1200, grain=2.2, electrons=5e4)
    result = ss.reconstruct_blind(frame, device=device)
    assert result.upright[0] and score(result, 0, shown, 110) > 0.93


def test_one_stroke_is_not_taken_for_a_point():
    stroke = ndimage.gaussian_filter(np.float32(np.eye(256)), 9) * np.hanning(256) ** 0.3
    result = ss.reconstruct_blind(incoherent(stroke / stroke.max()))
    assert result.confidence[0] > 0.85 and not codes(result)


def test_no_step_of_a_fit_waits_for_the_device():
    class Reads(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += operation.name().split("::")[1] in WAITS
            return operation(*args, **kwargs or {})

    speckle, generator = Speckle(torch.tensor(incoherent(pixels=192))), torch.Generator()
    spectrum, frame = Spectrum(speckle), Deconvolution(speckle, (40, 40))
    starts = spectrum.starts(2, spectrum.usual[:3], generator)
    phase = frame.iterate(frame.modulus.sign() + 0j, 1, 0.65)[0]
    for fit in (
        lambda steps: spectrum.descend(starts, steps, 1, True, generator),
        lambda steps: frame.iterate(phase, steps, 0.65, positive=True),
    ):
        with Reads() as few:
            fit(1)
        with Reads() as many:
            fit(6)
        assert many.count == few.count <= 1


def test_a_photograph_is_not_taken_for_laser_speckle():
    photograph = (load_sample_image("china.jpg").mean(2) / 255) ** 2.2
    result = ss.reconstruct_blind(photograph, geometry="coherent")
    assert not result.objects.any() and result.confidence[0] < 0.7


def test_laser_speckle_has_no_edges_even_behind_an_iris():
    frame = data.coherent(LETTER, np.random.default_rng(0), pixels=384)
    iris = np.hypot(*np.ogrid[-192:192, -192:192]) < 130
    for lit in (frame, frame * iris):
        assert Speckle(torch.tensor(np.float32(lit))).edginess == pytest.approx(1, abs=0.15)


def test_a_counter_in_a_single_frame_does_no_harm():
    frame = np.float32(incoherent())
    frame[:2, :8] = 300 * frame.max()
    assert score(ss.reconstruct_blind(frame), 0, LETTER, 35) > 0.9


def test_two_points_are_not_taken_for_laser_speckle():
    points = np.zeros((256, 256))
    points[120:128, 40:48] = points[160:168, 200:208] = 1
    result = ss.reconstruct_blind(incoherent(points))
    assert result.geometry == "memory" and result.skewness > 0.8
    assert ndimage.label(result.objects[0] > 0.5)[1] == 2


def test_colour_uneven_light_and_a_camera_s_faults_do_no_harm(tmp_path):
    frame = incoherent() * (0.3 + np.linspace(0, 1, 448) ** 2)
    frame = np.uint8(
        200 * frame / frame.max() + np.random.default_rng(0).integers(3, size=(448, 1))
    )
    colour = np.stack([frame // 8, frame, frame // 5], -1)
    colour[::97, ::89] = 255
    Image.fromarray(colour).save(tmp_path / "frame.png")
    assert score(ss.reconstruct_blind(tmp_path / "frame.png"), 0, LETTER, 35) > 0.9


def test_speckle_with_nothing_to_recover_gets_a_finding_and_a_black_image():
    rng, radius = np.random.default_rng(0), np.hypot(*np.ogrid[-1:1:256j, -1:1:256j])
    texture = ndimage.gaussian_filter(rng.normal(size=(256, 256)), 3) > 0
    for frame in (
        rng.poisson(100, (256, 256)),
        data.coherent(np.float32(radius < 1), rng, 256),
        data.coherent(np.float32(texture), rng, 256),
        incoherent(texture, cells=60, pixels=320),
        incoherent(cells=40, pixels=320, reach=0.1),
    ):
        result = ss.reconstruct_blind(frame)
        assert not result.objects.any() and not result.recovered.any()
        assert codes(result) & {"no_object", "not_recovered"} and result.confidence[0] < 0.7


def test_every_frame_keeps_its_place_in_the_file_and_the_report(cli, tmp_path):
    good, other = incoherent(), incoherent(LETTER.T, 1)
    frames = np.stack([good, 0 * good, other])
    frames[:, 7, 9] = np.nan
    np.save(tmp_path / "f.npy", frames)
    command = ["reconstruct", "blind", tmp_path / "f.npy", "--out", tmp_path / "o.tif"]
    record = cli(*command, "--report", tmp_path / "r", "--json").json
    assert record["recovered"] == [True, False, True]
    assert {"blank_frames", "masked_pixels"} <= {finding["code"] for finding in record["findings"]}
    written = tifffile.imread(tmp_path / "o.tif")
    assert written.max((1, 2)).tolist() == [1, 0, 1] and written.min() == 0
    table = pd.read_csv(tmp_path / "r" / "frames.csv")
    assert table["outcome"].tolist() == ["recovered", "left_out", "recovered"]
    assert table["height"][0] == pytest.approx(35 * 216 / 256, abs=4)
    assert (tmp_path / "r" / "figures" / "steps.pdf").exists()
    page = (tmp_path / "r" / "report.html").read_text("utf-8")
    assert page.index("object_0.pdf") < page.index("object_2.pdf") < page.index("steps.pdf")
    drawn = pd.read_csv(tmp_path / "r" / "figures" / "object_2.csv")
    assert np.allclose(drawn, written[2], atol=1e-3) and "object_1.pdf" not in page
    assert cli(*command).code == 2
    again = ss.reconstruct_blind(np.stack([good, other, good])).objects
    assert again[0].any() and np.array_equal(again[0], again[2])


@pytest.mark.parametrize(
    ("shape", "options", "cause"),
    [
        ((32, 200), {}, "from 64"),
        ((64, 64), {"geometry": "memroy"}, "Did you mean 'memory'"),
        ((64, 64), {"out": "r/o.npy", "report": "r"}, "report's folder"),
        ((64, 64), {"out": "o.png"}, ".npy, .tif"),
    ],
)
def test_what_cannot_be_done_is_refused(shape, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ss.InputError, match=cause):
        ss.reconstruct_blind(np.random.default_rng(0).random(shape), **options)


@pytest.mark.parametrize("geometry", ["coherent", "memory"])
@pytest.mark.parametrize("name", ["ramp", "stripes", "spot", "tiny values"])
def test_a_frame_that_is_no_speckle_gives_no_picture(name, geometry):
    y, x = np.mgrid[:65, :90]
    frame = {
        "ramp": x + 2.0 * y,
        "stripes": np.sin(x + 0.4 * y) + 2,
        "spot": np.exp(-((x - 40) ** 2 + (y - 30) ** 2) / 30),
        "tiny values": 1e-25 * np.random.default_rng(0).random(x.shape),
    }[name]
    result = ss.reconstruct_blind(frame, geometry=geometry)
    assert not result.objects.any() and np.isfinite(result.confidence).all()
    assert "not_speckle" in codes(result) or name not in ("ramp", "stripes")


@settings(max_examples=10)
@given(st.floats(1e-3, 1e3), st.floats(-100, 100))
def test_gain_and_offset_drop_out(gain, offset):
    frame = torch.tensor(np.random.default_rng(0).exponential(size=(80, 97)), dtype=torch.float32)
    assert torch.allclose(
        fluctuations(gain * (frame + offset), 8), fluctuations(frame, 8), atol=2e-3
    )


@settings(max_examples=10)
@given(st.integers(-5, 5), st.integers(-5, 5), st.booleans())
def test_alignment_undoes_any_shift_and_half_turn(down, right, turned):
    image = torch.tensor(np.pad(data.resized(LETTER, 12), 6))
    moved = (image.flip(0, 1) if turned else image).roll((down, right), (0, 1))
    assert torch.equal(images.aligned(moved[None], image)[0], image)


def test_skewness_follows_the_number_of_independent_speckles():
    rng = np.random.default_rng(0)
    beam = np.float32(np.hypot(*np.ogrid[-1:1:64j, -1:1:64j]) < 1)
    speckles = np.cumsum([data.coherent(beam, rng, band=0.2) for _ in range(4)], 0, np.float32)
    found = [Speckle(torch.tensor(speckles[n - 1])).skewness for n in (1, 4)]
    assert found == pytest.approx([2, 1], rel=0.12)


def test_the_demo_spells_its_word(cli, tmp_path):
    record = cli("demo", "--blind", "--out", tmp_path / "d", "--json").json
    assert record["findings"][0]["code"] == "simulated" and all(record["upright"])
    found = tifffile.imread(tmp_path / "d" / "objects.tif").reshape(7, -1)
    likeness = np.corrcoef(found)
    assert likeness[2, 6] > 0.9 > likeness[2, 0], "the two Es, and the S"


def test_measured_objects_come_out_in_both_geometries(measured):
    from registered_pcc import registered_pcc

    for name, count, least in (("digits", 1, 0.92), ("diffusers", 2, 0.89)):
        frames, objects = (part[:count] for part in data.measured(name))
        result = ss.reconstruct_blind(np.stack(frames))
        small = [data.resized(image, 48) for image in result.objects]
        assert registered_pcc(small, objects).mean() > least


def test_one_measured_shape_is_the_same_through_two_diffusers(measured):
    found = [
        ss.reconstruct_blind(measured / f"single-shot/shapes/U-{grit}.png") for grit in (220, 1500)
    ]
    assert score(found[0], 0, found[1].objects[0], 128 * found[1].scale) > 0.95
