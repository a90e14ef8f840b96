"""The reader of numeric samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from cutaway.engine import CutawayError
from cutaway.engine.inputs.schema import Schema
from cutaway.engine.inputs.schemas.samples import read_samples

VALUES = np.array([[1.5, -2.0], [0.25, 4.0], [3.0, 0.001], [7.5, 8.0]])
FRAME = pd.DataFrame(VALUES, columns=["height", "mass"])
WRITERS = {
    "plain.csv": lambda path: FRAME.to_csv(path, index=False),
    "indexed.csv": FRAME.to_csv,
    "european.csv": lambda path: FRAME.to_csv(path, index=False, sep=";", decimal=","),
    "headless.csv": lambda path: FRAME.to_csv(path, index=False, header=False),
    "book.xlsx": lambda path: FRAME.to_excel(path, index=False),
    "table.parquet": FRAME.to_parquet,
    "spaces.txt": lambda path: np.savetxt(path, VALUES),
    "spaces.csv": lambda path: np.savetxt(path, VALUES),
    "commented.txt": lambda path: np.savetxt(path, VALUES, header="height mass"),
    "array.npy": lambda path: np.save(path, VALUES),
    "arrays.npz": lambda path: np.savez(path, x=VALUES, seed=3),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(VALUES)),
    "named.npz": lambda path: np.savez(path, x=VALUES, columns=list(FRAME)),
    "matlab.mat": lambda path: savemat(path, {"X": VALUES, "note": "text"}),
    "sparse.mat": lambda path: savemat(path, {"X": sparse.csc_array(VALUES)}),
}


def read(tmp_path, text, **options):
    (tmp_path / "rows.csv").write_text(text)
    return read_samples(tmp_path / "rows.csv", **options)


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_same_numbers(name, tmp_path):
    WRITERS[name](tmp_path / name)
    np.testing.assert_allclose(read_samples(tmp_path / name).features, VALUES)


def test_one_column_keeps_its_first_row(tmp_path):
    np.savetxt(tmp_path / "one.txt", VALUES[:, 0])
    np.save(tmp_path / "one.npy", VALUES[:, 0])
    for name in ("one.txt", "one.npy"):
        np.testing.assert_allclose(read_samples(tmp_path / name).features, VALUES[:, :1])
    assert read(tmp_path, "x\n1\n2\n").features.to_dict("list") == {"x": [1, 2]}


def test_ids_text_and_labels_are_not_features(tmp_path):
    samples = read(
        tmp_path,
        "ID,x,town,Labeled\n007,1,Ayr,1\n008,NA,Ely,0\n009,3,Ayr,0\n",
        schema=Schema(optional={"id": "id", "known": "labeled"}),
    )
    assert list(samples.features) == ["x"] and np.isnan(samples.features["x"][1])
    assert samples.table.text("id").tolist() == ["007", "008", "009"]
    assert samples.table.text("known").tolist() == ["1", "0", "0"]
    assert "town" in samples.table.notes[0]


def test_columns_are_chosen_by_name_or_wildcard(tmp_path):
    samples = read(tmp_path, "gene_a,Gene_b,age\n5,2,3\n4,5,6\n")
    assert samples.choose(["AGE", "gene_*"]) == ["age", "gene_a", "Gene_b"]
    with pytest.raises(CutawayError, match="no numeric column 'mass'"):
        samples.choose(["mass"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n5,2\n3,oops\n4,6\n", "Row 2 .*'oops' under 'b'"),
        ("a,b\n5,2\ninf,4\n", "Row 2"),
        ("a,b\nx,y\n", "no column"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, text, message):
    with pytest.raises(CutawayError, match=message):
        read(tmp_path, text)


def test_arrays_that_are_not_one_matrix_are_refused(tmp_path):
    np.savez(tmp_path / "two.npz", a=VALUES, b=VALUES)
    np.save(tmp_path / "cube.npy", np.ones((2, 2, 2)))
    for name, message in (("two.npz", r"several arrays \(a, b\)"), ("cube.npy", r"shape \(2, 2, 2\)")):
        with pytest.raises(CutawayError, match=message):
            read_samples(tmp_path / name)


@pytest.mark.parametrize("text", ["a,customer\n0.5,17\n1.5,4\n2.5,9\n", "customer,a\n17.0,0.5\n,1.5\n9.0,2.5\n"])
def test_a_customer_number_is_the_id_in_any_place_and_with_a_gap(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    samples = read_samples(tmp_path / "a.csv")
    assert (samples.table.column("id"), samples.features.to_dict("list")) == ("customer", {"a": [0.5, 1.5, 2.5]})


def test_a_first_column_of_sentences_is_no_id(tmp_path):
    (tmp_path / "a.csv").write_text("review,stars\nThe rye was stale,1\nGood buns as ever,5\n")
    assert read_samples(tmp_path / "a.csv").table.column("id") is None
