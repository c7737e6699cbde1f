"""The trained commands, on recordings with a camera's faults."""

import numpy as np
import pytest
import torch

import scatterscope as ss

FAULTS = {"blank_frames", "half_written_frames", "missing_values"}


def spoilt(frames):
    """Frames 3, 5 and 7 are broken."""
    frames = np.float32(frames)
    frames[3], frames[5, 80:], frames[7, 20:60] = 0, 0, np.nan
    return frames


def codes(result):
    return {finding.code for finding in result.findings}


def test_a_broken_frame_keeps_its_place_and_gets_no_picture(spectrum, bench):
    good = bench["manifest"][-20:]
    frames = spoilt(good)
    frames[:, 0, 0] = 1e6 + np.arange(20)
    frames = np.concatenate([frames, frames[[5, 6]]])
    found, expected = (ss.reconstruct_objects(spectrum[1], f) for f in (frames, good))
    broken = found.table["broken"].to_numpy()
    assert np.flatnonzero(broken).tolist() == [3, 5, 7, 20]
    assert codes(found) == FAULTS | {"counter_pixels"}
    assert not found.objects[broken].any() and np.isnan(found.confidence[broken]).all()
    sound = np.r_[:20, 5, 6][~broken]
    assert np.abs(found.objects[~broken] - expected.objects[sound]).mean() < 0.01


def test_live_frames_are_screened_as_a_recording_is(spectrum, bench, device):
    good, model = bench["manifest"][-9:], ss.load_model(spectrum[1], device)
    frames = spoilt(good)
    frames[:, 0, :4], frames[1, 50, 50], frames[2, 9, 9] = 1e6, 3e5, np.nan
    found, expected = model.assess(frames), model.assess(good)
    broken = np.isin(np.arange(9), [3, 5, 7])
    assert not found.objects[broken].any() and found.outside.tolist() == broken.tolist()
    assert np.abs(found.objects - expected.objects)[~broken].mean() < 0.01
    with pytest.warns(UserWarning, match="half written"):
        model.predict(frames[5])


def test_padding_and_a_bright_spot_that_training_had_are_no_faults_of_a_live_frame(bench):
    frames = np.float32(bench["manifest"][:40])
    frames[:, 88:] = 0
    frames += 1e6 * np.exp(-(np.hypot(*np.ogrid[-40:56, -40:56]) ** 2) / 4)
    model = ss.train_reconstructor(frames, objects=bench["objects"][:40], arch="ridge").model
    unscreened = model.reconstruct(torch.tensor(frames[:3])).objects
    assert np.array_equal(model.assess(frames[:3]).objects, unscreened)


def test_training_and_scoring_are_as_if_the_broken_rows_were_dropped(bench):
    frames, objects = spoilt(bench["manifest"][:40]), bench["objects"][:40]
    rest = [np.delete(part, [3, 5, 7], 0) for part in (frames, objects)]
    found, expected = (
        ss.train_reconstructor(f, objects=o, arch="ridge") for f, o in ((frames, objects), rest)
    )
    assert codes(found) >= FAULTS and found.pairs == 37
    assert np.allclose(found.model.predict(rest[0]), expected.model.predict(rest[0]), atol=1e-4)
    scores = ss.evaluate_reconstructor(found.model, frames, objects=objects)
    assert any("3, 5, 7" in f.message for f in scores.findings if f.code == "pairs_left_out")
    assert scores.pcc == pytest.approx(
        ss.evaluate_reconstructor(found.model, rest[0], objects=rest[1]).pcc
    )
