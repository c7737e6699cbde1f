import errno

import pytest

from scatterscope.core.errors import InputError
from scatterscope.core.output import atomic_file, atomic_folder, check_output


def write_folder(out, text, **options):
    with atomic_folder(out, **options) as folder:
        (folder / "result.txt").write_text(text)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_a_failed_write_leaves_the_old_outputs_and_nothing_else(tmp_path, failure):
    (tmp_path / "file").write_text("old")
    write_folder(tmp_path / "folder", "old")
    expected = InputError if isinstance(failure, OSError) else KeyboardInterrupt
    with pytest.raises(expected), atomic_file(tmp_path / "file", overwrite=True) as path:
        path.write_text("half")
        raise failure
    with pytest.raises(expected), atomic_folder(tmp_path / "folder", overwrite=True) as folder:
        (folder / "result.txt").write_text("half")
        raise failure
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]
    assert (tmp_path / "file").read_text() == (tmp_path / "folder/result.txt").read_text() == "old"


def test_an_output_is_replaced_only_when_asked(tmp_path):
    out = tmp_path / "résultats finaux"
    write_folder(out, "old")
    with pytest.raises(InputError, match="--overwrite"):
        write_folder(out, "new")
    write_folder(out, "new", overwrite=True)
    assert (out / "result.txt").read_text() == "new"


def test_overwriting_never_deletes_a_users_file(tmp_path):
    write_folder(tmp_path / "out", "old")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"notes\.txt"):
        write_folder(tmp_path / "out", "new", overwrite=True)
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_an_output_may_not_replace_an_input(tmp_path):
    frames = tmp_path / "frames.npy"
    frames.touch()
    with pytest.raises(InputError, match="would replace the input"):
        check_output(frames, True, [frames])
    with pytest.raises(InputError, match="would replace the input"):
        check_output(tmp_path, True, [frames], folder=True)


def test_an_output_under_a_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="not a writable folder"):
        check_output(tmp_path / "file" / "out", False, folder=True)
