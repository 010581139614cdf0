"""The files of `acc push` and `acc pull`."""

import numpy as np
import pytest

from acc_jupyter import value_files
from acc_jupyter.errors import SpecError
from tests.disk import small_disk


@pytest.mark.parametrize("array", [np.zeros((0, 3)), np.array(7), np.arange(6).reshape(2, 3).T, np.array(["a", "bc"])])
def test_an_array_comes_back_as_it_was(tmp_path, array):
    value_files.write(tmp_path / "new" / "x.npy", array)
    back = value_files.read(tmp_path / "new" / "x.npy")
    assert type(back) is np.ndarray
    np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize("spoil", ["archive", "empty", "cut"])
def test_what_is_no_whole_array_is_refused(tmp_path, spoil):
    with (path := tmp_path / "x.npy").open("wb") as file:
        (np.savez if spoil == "archive" else np.save)(file, np.ones(9))
    path.write_bytes(path.read_bytes()[: {"empty": 0, "cut": -1}.get(spoil)])
    with pytest.raises(SpecError, match="cannot be read"):
        value_files.read(path)


def test_a_disk_that_fills_in_the_last_block_leaves_the_old_file(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        value_files.write(path := disk.folder / "x.npy", np.arange(3))
        (room := disk.folder / "room").write_bytes(b"one block")
        disk.fill()
        room.unlink()
        with pytest.raises(SpecError, match="No space left"):
            value_files.write(path, np.ones(500))
        assert value_files.read(path).tolist() == [0, 1, 2]
