"""Streams are never mixed: drops are corrected, and moving targets are not taken for drops."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scatterscope import InputError, load_frames

PAPER = ("background", "static", "background", "moving")


def record(cycle=PAPER, cycles=1000, contrast=2.0, dwell=40, seed=0):
    """Speckle frames on a drifting floor, and the stream of each."""
    rng = np.random.default_rng(seed)
    streams, time = np.tile(cycle, cycles), np.arange(cycles * len(cycle))
    place = time // (len(cycle) * dwell) % 25
    offset = np.where(streams == "moving", [place % 5 - 2, place // 5 - 2], 0) * 1.5 + 5.5
    y, x = np.mgrid[:12, :12]
    distance = (x - offset[0][:, None, None]) ** 2 + (y - offset[1][:, None, None]) ** 2
    spot = np.exp(-distance / 8) * (streams != "background")[:, None, None]
    floor = 1 + 0.2 * np.sin(time / 900)[:, None, None]
    return (floor + contrast * spot) * rng.gamma(4, 100, spot.shape), streams


def split(frames, cycle, stream="static"):
    return load_frames(frames, sequence=cycle, stream=stream)


@pytest.mark.parametrize("cycle", [PAPER, ("static", "moving"), ("background", "static")])
@pytest.mark.parametrize(("contrast", "dwell"), [(0.3, 40), (3, 1), (3, 7), (30, 40)])
def test_an_intact_recording_is_split_by_counting(cycle, contrast, dwell):
    frames, streams = record(cycle, contrast=contrast, dwell=dwell)
    prepared = split(frames, cycle)
    np.testing.assert_array_equal(prepared.index, np.flatnonzero(streams == "static"))
    assert "dropped_frames" not in [finding.code for finding in prepared.findings]


@given(st.integers(60, 1100), st.sampled_from([1, 1, 2, 3]), st.sampled_from([3.0, 10.0]))
def test_streams_stay_apart_after_a_drop(place, lost, contrast):
    frames, streams = record(cycles=300, contrast=contrast, seed=place)
    gone = np.arange(place, place + lost)
    prepared = split(np.delete(frames, gone, 0), PAPER)
    streams = np.delete(streams, gone)
    assert set(streams[prepared.index]) == {"static"}
    assert set(streams[prepared.background.index]) == {"background"}
    assert len(prepared) > 260
    assert prepared.findings[0].code == "dropped_frames"


@pytest.mark.parametrize("cycle", [PAPER, ("background", "static")])
def test_several_drops_are_all_corrected(cycle):
    frames, streams = record(cycle)
    gone = [101, 602, 700, 1503]
    prepared = split(np.delete(frames, gone, 0), cycle)
    assert set(np.delete(streams, gone)[prepared.index]) == {"static"}
    assert len(prepared) > 950


def test_a_sequence_of_another_length_or_start_is_refused():
    frames, _ = record()
    with pytest.raises(InputError, match="repeat after 4 frames"):
        split(frames, ("background", "static", "moving"))
    with pytest.raises(InputError, match="start elsewhere"):
        split(frames[1:], PAPER)
    with pytest.raises(InputError, match="changed places"):
        split(frames[2:], PAPER)


def test_streams_that_look_alike_are_not_vouched_for():
    frames, _ = record(contrast=0)
    assert [finding.code for finding in split(frames, PAPER).findings] == ["sequence_unchecked"]


def test_a_slice_keeps_the_streams_of_the_whole_file():
    frames = load_frames(record()[0], sequence=PAPER, default_stream="moving", slice="101:120")
    assert frames.index.tolist() == [103, 107, 111, 115, 119]
