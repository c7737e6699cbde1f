import pytest
import safetensors.torch
import torch

from scatterscope.core.errors import InputError
from scatterscope.learn import files
from scatterscope.learn.files import open_model, read_model, write_model

TENSORS = {"weight": torch.arange(60.0).reshape(6, 10).T, "count": torch.tensor(3)}


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "modèle 1", "localiser", {"bin": 4, "shape": (3, 5)}, TENSORS)
    return tmp_path / "modèle 1"


def test_a_model_comes_back_as_it_was_written(path):
    stored = read_model(path, "localiser")
    assert stored.settings == {"bin": 4, "shape": [3, 5]}
    assert all(torch.equal(stored.tensors[name], TENSORS[name]) for name in TENSORS)


def test_no_flipped_bit_or_cut_goes_unnoticed(path):
    whole = path.read_bytes()
    for at in range(0, len(whole), 3):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match="modèle 1"):
                read_model(path)


def test_foreign_files_are_refused_by_name(tmp_path):
    torch.save(TENSORS, tmp_path / "pickled.pt")
    safetensors.torch.save_file({"a": torch.ones(2)}, tmp_path / "other.safetensors")
    for name, cause in [
        ("pickled.pt", "not a scatterscope model"),
        ("other.safetensors", "another program"),
        ("absent", "no such model"),
    ]:
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_model(tmp_path / name)


def test_another_kind_or_format_is_refused(path, monkeypatch):
    with pytest.raises(InputError, match="holds a localiser, but this needs a reconstructor"):
        read_model(path, "reconstructor")
    with pytest.raises(InputError, match="do not make"), open_model(path, "localiser") as stored:
        torch.nn.Linear(2, 2).load_state_dict(stored.tensors)
    monkeypatch.setitem(files.FORMAT_VERSIONS, "localiser", 9)
    assert read_model(path).format_version < 9
    write_model(path, "localiser", {}, TENSORS, overwrite=True)
    monkeypatch.undo()
    with pytest.raises(InputError, match="model format 9 is unknown"):
        read_model(path)
