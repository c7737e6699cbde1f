"""Results and studies that the first release stored can still be used."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scatterscope as ss
from scatterscope.core.results import read_result

V1 = Path(__file__).parent / "v1"


@pytest.mark.parametrize("method", ["score", "ica", "both"])
def test_released_positions_are_graded_against_a_released_bound(method):
    released = json.loads((V1 / f"results/graded-{method}.json").read_bytes())
    graded = ss.evaluate_positions(
        V1 / "results/positions.csv",
        V1 / "labels.csv",
        label_scale=6.5 / 2.9,
        bound=V1 / f"results/bound-{method}.json",
    ).to_dict()
    # Only positions.csv.json holds the unit.
    assert graded["unit"] == "um"
    for name in ("crb", "crb_interval", "spread", "spread_over_crb", "rms"):
        now, then = (np.array(record[name], float) for record in (graded, released))
        np.testing.assert_allclose(now, then, rtol=1e-6, equal_nan=False, err_msg=name)
    assert "different_preparation" not in {finding["code"] for finding in graded["findings"]}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("results/bound-score.json", "bound"),
        ("results/bound-ica.json", "bound"),
        ("results/bound-both.json", "bound"),
        ("results/positions.csv.json", "predictions"),
        ("study/out/result.json", "study"),
    ],
)
def test_a_released_result_is_read_whole(name, kind):
    stored, read = json.loads((V1 / name).read_bytes()), read_result(V1 / name, kind)
    del stored["format_version"]
    assert {key: read[key] for key in stored} == stored


@pytest.mark.parametrize("cache", ["kept", "deleted"])
def test_a_released_study_reopens_whole_and_unchanged(tmp_path, cache):
    folder = shutil.copytree(V1 / "study", tmp_path / "study")
    if cache == "deleted":
        shutil.rmtree(folder / "out.cache")

    def files():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = files()
    study = ss.run_study(folder / "spec.toml", folder / "out", workers=1, device="cpu")
    assert files() == before
    assert study.timings["cached"].all()
    table = pd.read_csv(V1 / "study/out/results.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(study.table, table, check_dtype=False)
    stored, read = json.loads((V1 / "study/out/result.json").read_bytes()), study.to_dict()
    assert [finding["code"] for finding in read["findings"]] == ["stored_results"]
    assert {key: read[key] for key in stored} | {"findings": []} == stored
    assert len(ss.plots(study)) == 1


def test_a_released_study_answers_no_other_spec_and_lends_no_task_to_newer_code(tmp_path):
    folder = shutil.copytree(V1 / "study", tmp_path / "study")
    arguments = (folder / "spec.toml", folder / "out")
    with pytest.raises(ss.InputError, match="--overwrite"):
        ss.run_study(*arguments, seed=1, workers=1, device="cpu")
    again = ss.run_study(*arguments, overwrite=True, workers=1, device="cpu")
    assert not again.timings["cached"].any()
