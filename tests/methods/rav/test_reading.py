"""Every layout gives the same views."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

from cutaway.engine import CutawayError
from cutaway.engine.methods.rav import read_views
from tests.methods.rav.fixtures import blobs

(A, B), Y = blobs(12, (4, 15))
IDS = [f"{n:03}" for n in range(12)]


def cell(*items):
    made = np.empty((1, len(items)), object)
    for place, item in enumerate(items):
        made[0, place] = item
    return made


def assert_clean(read):
    views = [view.toarray() if sparse.issparse(view) else view for view in read.views.values()]
    assert len(views) == 2 and pd.factorize(read.labels)[0].tolist() == Y.tolist()
    np.testing.assert_allclose(np.hstack(views), np.hstack([A, B]))


@pytest.mark.parametrize(
    "variables",
    [
        {"X": cell(A, B), "Y": Y[:, None] + 1.0},
        {"data": cell(A.T, B.T), "truelabel": cell(Y, Y)},
        {"fea": cell(sparse.csc_array(A), B.T).T, "gnd": Y, "mask": np.ones((12, 2))},
        {"X10": B, "X2": A, "gt": np.eye(3)[Y], "n": 12},
        {"X": cell(A, B), "first": A, "second": B, "classes": cell("a", "b", "c"), "truth": cell(*map(str, Y))},
        {"set": {"X": cell(A, B), "Label": Y}},
    ],
    ids=range(6),
)
def test_matlab_v5_layouts(variables, tmp_path):
    savemat(tmp_path / "a.mat", variables)
    assert_clean(read_views(str(tmp_path / "a.mat")))


def test_matlab_v73_with_a_sparse_view_and_names(tmp_path):
    with h5py.File(tmp_path / "a.MAT", "w", userblock_size=512) as file:
        refs, packed = file.create_group("#refs#"), sparse.csc_array(B)
        refs["a"] = A.T
        refs.create_group("b").attrs["MATLAB_sparse"] = 12
        refs["b"].update({"data": packed.data, "ir": packed.indices, "jc": packed.indptr})
        for name in ("left", "right"):
            refs[name] = np.array([[ord(letter)] for letter in name], np.uint16)
            refs[name].attrs["MATLAB_class"] = np.bytes_("char")
        for variable, names in (("X", "ab"), ("view_meaning", ("left", "right"))):
            file.create_dataset(variable, data=[[refs[name].ref for name in names]], dtype=h5py.ref_dtype)
        file["Y"] = Y[None]
    read = read_views(str(tmp_path / "a.MAT"))
    assert_clean(read)
    assert list(read.views) == ["left", "right"]


def test_npz_arrays_and_a_square_view_that_follows_its_sibling(tmp_path):
    np.savez(tmp_path / "a.npz", X1=A, X2=B, labels=Y)
    assert_clean(read_views(str(tmp_path / "a.npz")))
    np.savez(tmp_path / "b.npz", X1=A.T, X2=B[:, :12].T)
    np.testing.assert_array_equal(read_views(str(tmp_path / "b.npz")).views["X2"], B[:, :12])
    np.savez(tmp_path / "c.npz", X1=A, X2=A)
    assert "Either side" in read_views(str(tmp_path / "c.npz")).notes[0]
    assert read_views(str(tmp_path / "c.npz"), samples="columns").rows == 4


def tables():
    first, second = (pd.DataFrame(view).add_prefix(name) for view, name in ((A, "a"), (B, "b_")))
    return first.assign(ID=IDS, Class=Y), second.assign(id=IDS)


def test_tables_match_by_id_whatever_their_order_and_separator(tmp_path):
    first, second = tables()
    first.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    second[::-1].to_csv(tmp_path / "b.csv", index=False, encoding="utf-16")
    read = read_views([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")])
    assert_clean(read)
    assert read.ids.tolist() == IDS

    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        first.to_excel(book, sheet_name="a", index=False)
        second[::-1].to_excel(book, sheet_name="b", index=False)
    assert_clean(read_views(str(tmp_path / "book.xlsx")))

    first.merge(second, left_on="ID", right_on="id").drop(columns="id").to_csv(tmp_path / "wide.csv", index=False)
    assert_clean(read_views(str(tmp_path / "wide.csv")))
    assert_clean(read_views(str(tmp_path / "wide.csv"), column_groups=["one=A0,a1,a2,a3", "b_*"]))


def test_bare_tables_match_by_row_and_labels_come_apart(tmp_path):
    np.savetxt(tmp_path / "a.csv", A, delimiter=",")
    pd.DataFrame(B).to_csv(tmp_path / "b.csv")
    np.savetxt(tmp_path / "y.csv", Y, "%d")
    assert_clean(read_views([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")], labels=str(tmp_path / "y.csv")))


def test_unmatched_ids_categories_text_and_codes(tmp_path):
    first, second = tables()
    first[1:].to_csv(tmp_path / "a.csv", index=False)
    extra = {
        "colour": ["red", "Blue"] * 6,
        "note": [f"note number {n}" for n in range(12)],
        "sku": [f"k{n}" for n in range(12)],
    }
    second.assign(**extra).to_csv(tmp_path / "b.csv", index=False)
    read = read_views([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")])
    assert read.ids.tolist() == IDS[1:] + IDS[:1] and read.views["a"].iloc[-1].isna().all()
    assert read.summary()[["view", "columns"]].to_numpy().tolist() == [["a", 4], ["b", 17], ["b: note", 1]]
    assert all(words in " ".join(read.notes) for words in ("lacks 1 id", "as categories: colour", "left out: sku"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b.drop(columns="id")[1:], "a has 12, b has 11"),
        (lambda b: b.assign(id="007"), "View b has the id '007' more than once"),
        (lambda b: b.assign(id=[f"x{n}" for n in range(12)]), "shares no id"),
        (lambda b: b[["id"]], "only one view"),
        (lambda b: pd.DataFrame({"photo": b["id"] + ".png", "label": Y}), "'photo' holds paths of images"),
    ],
)
def test_tables_that_cannot_be_matched_name_the_view(change, message, tmp_path):
    first, second = tables()
    first.to_csv(tmp_path / "a.csv", index=False)
    change(second).to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(CutawayError, match=message):
        read_views([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]).summary()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.mat", lambda path: savemat(path, {"Y": Y, "about": "text"}), "holds no views .it has: Y, about"),
        ("a.mat", lambda path: savemat(path, {"X": A, "Y": Y}), "only one view"),
        ("a.mat", lambda path: savemat(path, {"X": cell(A, B[1:])}), "X1 is 12 × 4, X2 is 11 × 15"),
        ("a.mat", lambda path: path.write_text("not MATLAB " * 30), "not a MATLAB file"),
        ("a.npz", lambda path: np.savez(path, X=cell(A, B)), "its own array"),
    ],
)
def test_files_with_no_usable_views_say_why(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(CutawayError, match=message):
        read_views(str(tmp_path / name))


@pytest.mark.parametrize("key", ["patient_id", "patient", "key"])
@pytest.mark.parametrize("index", [True, False])
def test_views_saved_in_different_orders_are_joined_on_the_patient(key, index, tmp_path):
    patients = pd.Series(np.arange(12) * 7 + 100, name=key)
    first, second = (
        pd.concat([patients, table.iloc[:, :width]], axis=1) for table, width in zip(tables(), (4, 15), strict=True)
    )
    first.assign(label=Y).to_csv(tmp_path / "a.csv", index=index)
    second[::-1].reset_index(drop=True).to_csv(tmp_path / "b.csv", index=index)
    read = read_views([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert_clean(read)
    assert (read.ids.name, read.ids.tolist()) == (key, patients.astype(str).tolist())


def test_a_shared_column_that_may_pair_the_rows_is_asked_about():
    first, second = (
        pd.DataFrame(view).add_prefix(name).assign(mrn=np.arange(12) * 3) for view, name in ((A, "a"), (B, "b"))
    )
    views = [first.assign(label=Y), second[::-1]]
    with pytest.raises(CutawayError, match="'mrn', 'none' with id_column"):
        read_views(views)
    assert_clean(read_views(views, id_column="mrn"))
    with pytest.raises(CutawayError, match="'mrn', 'id', 'none'"):  # each table has numbered its own rows
        read_views([view.assign(id=range(12)) for view in views])


def test_a_dataframe_is_read_as_its_file_and_a_measured_index_is_a_feature():
    first, second = tables()
    assert_clean(read_views(first.join(second.drop(columns="id"))))
    assert list(read_views([first.assign(index=A[:, 0]), second]).views["X1"])[-1] == "index"


def test_a_word_among_numbers_is_refused_by_row():
    first, second = tables()
    with pytest.raises(CutawayError, match=r"Row 1 .* 'kg' under 'a0'"):
        read_views([first.assign(a0=["kg", *A[1:, 0]]), second])


@pytest.mark.parametrize("form", ["${:.2f}", "{:.2f} €", "{:.2f} kg", "{:.2f}mm"])
def test_amounts_with_units_are_not_dropped_as_codes(form):
    first, second = tables()
    with pytest.raises(CutawayError, match="'a0' holds amounts with their units"):
        read_views([first.assign(a0=[form.format(1.5 * n) for n in range(len(A))]), second]).summary()


@pytest.mark.parametrize("name", ["mask", "missing"])
@pytest.mark.parametrize("marked", [lambda m: m, lambda m: 1 - m, lambda m: m.T, lambda m: cell(*m.T)], ids=range(4))
def test_a_mask_makes_the_zeros_missing(name, marked, tmp_path):
    present = np.stack([np.arange(12) % 4 != 0, np.arange(12) % 4 != 1], 1).astype(float)
    savemat(tmp_path / "a.mat", {"X": cell(A * present[:, :1], B * present[:, 1:]), "Y": Y, name: marked(present)})
    for view, whole, mask in zip(read_views(tmp_path / "a.mat").views.values(), (A, B), present.T, strict=True):
        np.testing.assert_array_equal(view, np.where(mask[:, None], whole, np.nan))
