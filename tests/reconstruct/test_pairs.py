import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import scatterscope as ss
from scatterscope.reconstruct.holdout import hold_out
from scatterscope.reconstruct.pairs import read_pairs


def contents(pairs):
    objects, shown = pairs.distinct_objects()
    return torch.cat(list(pairs.frame_chunks())), objects[shown], pairs.table.to_numpy().tolist()


def assert_same(ours, theirs):
    ours, theirs = contents(ours), contents(theirs)
    assert torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])
    assert ours[2] == theirs[2]


def edited(manifest, row, column, value):
    table = pd.read_csv(manifest, dtype=str)
    table.loc[row - 2, column] = value
    table.to_csv(path := manifest.with_name("edited.csv"), index=False)
    return path


def test_a_manifest_stacks_and_folders_give_the_same_pairs(bench, manifest):
    clean = read_pairs(manifest)
    assert_same(clean, read_pairs(*bench.values()))
    folders = (manifest.with_name(name) for name in ("speckle", "object"))
    assert_same(clean, read_pairs(*folders, bench["table"]))


def test_a_spreadsheets_manifest_reads_like_the_clean_one(manifest):
    text = manifest.read_text().upper().replace(",", ";").replace("/", "\\")
    text = text.replace(";2;", ";2,0;", 5).replace("\n", "\r\n;;;;\r\n", 3)
    manifest.with_name("excel.csv").write_text(text, "utf-8-sig")
    assert_same(read_pairs(manifest), read_pairs(manifest.with_name("excel.csv")))


def test_a_slice_or_a_frame_column_keeps_frames_with_their_objects(bench, manifest):
    whole, kept = read_pairs(manifest), np.arange(len(bench["table"])) % 3 == 1
    assert_same(whole[kept], read_pairs(manifest, slice="1::3"))
    shuffled = bench["table"].rename_axis("frame").sample(frac=1, random_state=0)
    assert_same(
        whole[kept], read_pairs(bench["manifest"], bench["objects"], shuffled, slice="1::3")
    )


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        ("speckle", "speckle/absent.png", "does not exist"),
        ("object", "", "has no object"),
        ("speckle", "small.png", "shape"),
        ("object", "small.png", "shape"),
        ("speckle", "broken.png", "broken.png"),
        ("speckle", "speckle/0.png", "earlier row"),
        ("object", "blank.png", "uniform"),
        ("split", "tset", "Write train"),
    ],
)
def test_a_bad_row_is_named_before_training(manifest, tmp_path, cli, column, value, cause):
    Image.fromarray(np.eye(5, dtype=np.uint8)).save(manifest.with_name("small.png"))
    Image.fromarray(np.zeros((10, 10), np.uint8)).save(manifest.with_name("blank.png"))
    manifest.with_name("broken.png").write_bytes(b"\x89PNG")
    outcome = cli(
        "reconstruct", "train", edited(manifest, 9, column, value), "--out", tmp_path / "m"
    )
    assert outcome.code == 2 and "row 9" in outcome.err and cause in outcome.err
    assert "Fitting" not in outcome.err and not list(tmp_path.iterdir())


def test_stacks_of_different_lengths_are_refused(bench):
    with pytest.raises(ss.InputError, match=r"129 objects.*130 frames"):
        read_pairs(bench["manifest"], bench["objects"][1:])


@pytest.mark.parametrize("seed", range(4))
def test_validation_holds_out_whole_objects_and_a_whole_diffuser(bench, seed):
    pairs = read_pairs(*bench.values())
    shown, diffuser = pairs.distinct_objects()[1], pairs.table["diffuser"].to_numpy()
    split = hold_out(pairs, shown.numpy(), "diffuser", seed)
    assert not set(shown[split.fit].tolist()) & set(shown[split.check].tolist())
    assert set(diffuser[split.fit]) == {"1", "2", "3"} - set(split.media) and len(split.media) == 1
    assert (np.isin(diffuser[split.check], split.media) == split.new_medium.numpy()).all()
