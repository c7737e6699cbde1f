import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scatterscope import InputError, load_frames, simulate_diffuser, simulate_target

TINY = ("--pixels", 32, "--object-width", 400, "--distance", 4000)


def brightest(frames):
    """The centroid of the squared light, in pixels from the centre."""
    weight = (frames - 100.0) ** 2
    at = np.arange(frames.shape[1]) - (frames.shape[1] - 1) / 2
    return np.column_stack([weight.sum(1) @ at, weight.sum(2) @ at]) / weight.sum((1, 2))[:, None]


@pytest.mark.parametrize(
    ("options", "stack"),
    [
        ((), "moving.npy"),
        (("--acquisition", "paper", "--format", "tif"), "frames.tif"),
        (("--bin", 2), "moving.npy"),
    ],
)
def test_labels_give_the_target_in_the_pixels_of_the_written_frames(cli, tmp_path, options, stack):
    arguments = ("--frames", 100, "--thickness", 0, "--vibration", 0, *options)
    result = cli("simulate", "target", "--out", tmp_path / "run", *arguments, "--json").json
    labels = pd.read_csv(tmp_path / "run" / "labels.csv")
    frames = load_frames(tmp_path / "run" / stack).to_array()[labels["frame"]]
    assert brightest(frames) == pytest.approx(labels[["x", "y"]].to_numpy(), abs=0.05)
    assert json.loads((tmp_path / "run" / "result.json").read_text()) == result


def test_a_file_and_memory_hold_the_same_frames_from_the_same_seed(tmp_path):
    simulate_target(tmp_path / "a.npy", frames=70, bin=4, seed=5)
    same, other = (simulate_target(frames=70, bin=4, acquisition="static", seed=s) for s in (5, 6))
    assert np.array_equal(np.load(tmp_path / "a.npy"), same.arrays["static"])
    assert not np.array_equal(same.arrays["static"], other.arrays["static"])
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "a.labels.csv",
        "a.npy",
        "a.result.json",
    ]
    with pytest.raises(InputError, match="already exists"):
        simulate_target(tmp_path / "a.npy", frames=70)


def test_own_target_at_own_positions(tmp_path):
    Image.fromarray(np.full((9, 9), 40, np.uint8)).save(tmp_path / "dot.png")
    (tmp_path / "where.csv").write_text("X;Y\n1,5;-2\n-7,25;3\n")
    made = simulate_target(
        thickness=0, vibration=0, target=tmp_path / "dot.png", positions=tmp_path / "where.csv"
    )
    assert brightest(made.arrays["moving"]) == pytest.approx(
        np.array([[1.5, -2], [-7.25, 3]]), abs=0.05
    )


def test_saturation_is_reported():
    made = simulate_target(frames=5, acquisition="static", bits=8)
    assert [finding.code for finding in made.findings] == ["saturation"]


def test_the_manifest_pairs_each_frame_with_its_object(cli, tmp_path):
    out = tmp_path / "set"
    plan = ("--objects", 4, "--diffusers", 2, "--defocus", 0, "--defocus", 300)
    assert cli("simulate", "diffuser", "--out", out, *plan, *TINY).code == 0
    manifest = pd.read_csv(out / "manifest.csv")
    made = simulate_diffuser(
        objects=4, diffusers=2, defoci=[0, 300], pixels=32, object_width=400, distance=4000
    )
    assert np.array_equal(
        load_frames([out / name for name in manifest["speckle"]]).to_array(), made.arrays["frames"]
    )
    shown = [np.array(Image.open(out / name)) for name in manifest["object"]]
    assert np.array_equal(shown, made.arrays["objects"][made.table["object"]])
    train = manifest[manifest["split"] == "train"]
    assert train[["label", "diffuser", "defocus"]].to_numpy().tolist() == [
        [0, 1, 0],
        [1, 1, 0],
        [2, 1, 0],
    ]


def test_own_images_are_centred_without_distortion():
    made = simulate_diffuser(preset="fibre", images=np.full((2, 100, 200), 7.0))
    assert made.arrays["objects"].shape == (2, 64, 64)
    assert np.array_equal(made.arrays["objects"][0, :, 0], np.repeat([0, 255, 0], [16, 32, 16]))
    assert [finding.code for finding in made.findings] == ["objects_reduced"]
    assert "2 frames of 128 × 128 pixels: 2 objects through 1 fibre," in made.summary()[0][1]
    asked = simulate_diffuser(preset="fibre", images=np.full((2, 100, 200), 7.0), object_pixels=8)
    assert asked.findings == ()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("target", "--frames", 0), "frames must be at least 1"),
        (("target", "--frames", 10), "at least 25"),
        (("target", "--bin", 5), "bin must be one of 1, 2, 4"),
        (("target", "--grid-step", 200), "target's x"),
        (("target", "--frames", 900_000, "--shape", 2048, 2048), "GB"),
        (("diffuser", "--iris", 0), "iris (µm) must be at least"),
        (("diffuser", "--objects", 0), "objects must be at least 1"),
        (("diffuser", "--objects", 6000), "at most 5000"),
        (("diffuser", "--defocus", 1e9), "defocus (µm)"),
        (("diffuser", "--defocus", "nan"), "defocus (µm)"),
        (("diffuser", "--displacement", "nan"), "displacement (µm)"),
        (("diffuser", "--train-at", "5"), "two numbers"),
        (("diffuser", "--preset", "fiber"), "Did you mean 'fibre'"),
        (("diffuser", "--modes", 50), "'modes'"),
    ],
)
def test_bad_settings_leave_one_message_and_no_files(cli, tmp_path, arguments, message):
    outcome = cli("simulate", *arguments, "--out", tmp_path / "out")
    assert outcome.code == 2
    assert message in outcome.err
    assert not any(tmp_path.iterdir())
