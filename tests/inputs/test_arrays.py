import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cutaway.engine import CutawayError
from cutaway.engine.inputs.formats.arrays import is_array_file, read_arrays

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3) / 4


@pytest.mark.parametrize("saved", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">f8"), VALUES.astype("f2")])
def test_any_layout_and_file_name_gives_the_same_values(saved, tmp_path):
    np.save(tmp_path / "a.npy", saved)
    path = (tmp_path / "a.npy").rename(tmp_path / "a.DAT")
    read = read_arrays(path)["array"]
    assert is_array_file(path) and read.dtype.isnative and np.array_equal(read, VALUES)


def test_npz_and_safetensors_keep_their_names_and_bfloat16_is_exact(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=VALUES)
    assert np.array_equal(read_arrays(tmp_path / "a.npz")["x"], VALUES)
    coarse = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)).bfloat16()
    save_file({"x": coarse, "n": torch.tensor([-3, 7]), "b": torch.tensor([True])}, tmp_path / "a.safetensors")
    read = read_arrays(tmp_path / "a.safetensors")
    assert np.array_equal(read["x"], coarse.float()) and read["n"].tolist() == [-3, 7] and read["b"].tolist() == [True]


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda path: np.save(path, np.array([[1], [1, 2]], object)), "Python objects"),
        ("a.npz", lambda path: np.savez(path, np.array([{}])), "Python objects"),
        ("a.pt", lambda path: torch.save(torch.ones(2), path), "pickle"),
        ("a.npy", lambda path: np.save(path, np.array(["a"])), "real numbers"),
        ("a.npy", lambda path: np.save(path, np.zeros((0, 3))), "no values"),
        ("a.npy", lambda path: path.write_text("1,2"), "not an array file"),
        ("a.npy", lambda path: np.save(path, np.zeros(2000)), "limit"),
        ("a.npz", lambda path: np.savez_compressed(path, np.zeros(2000)), "unpacked"),
    ],
)
def test_what_cannot_be_read_is_explained(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(CutawayError, match=message):
        read_arrays(tmp_path / name, most_bytes=10_000)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savez(tmp_path / "a.npz", VALUES)
    save_file({"x": torch.tensor(VALUES)}, tmp_path / "a.safetensors")
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in range(0, len(whole), 7):
            path.write_bytes(whole[:length])
            with pytest.raises(CutawayError, match=path.name):
                read_arrays(path)
