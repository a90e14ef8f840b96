"""Each method's reader, on the same table saved in other ways, and on that table mangled."""

import csv
import io
import random
import warnings
from contextlib import suppress

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import save as safetensors_bytes
from scipy import sparse
from scipy.io import savemat

from cutaway.engine import CutawayError
from cutaway.engine.inputs.formats import rows as row_parts
from cutaway.engine.inputs.formats.images import read_image
from cutaway.engine.inputs.schemas.samples import read_samples
from cutaway.engine.methods.ellipse.lab.data import read_outputs
from cutaway.engine.methods.glass.lab.data import read_points
from cutaway.engine.methods.rav import read_views
from tests.inputs.readers import TABLES, read


def text_of(table, **options):
    return table.to_csv(index=False, **options)


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def workbook(table):
    return written(lambda file: table.to_excel(file, index=False, startrow=2, startcol=1))


FORMS = {
    "german.csv": lambda t: text_of(t, sep=";", decimal=",", lineterminator="\r\n").encode("cp1252"),
    "unicode.txt": lambda t: text_of(t, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "report.csv": lambda t: f"Our table\n\n{text_of(t, quoting=csv.QUOTE_ALL)},,\n\n".encode("utf-8-sig"),
    "book.xlsx": workbook,
    "records.jsonl": lambda t: t.to_json(orient="records", lines=True).encode(),
    "table.parquet": lambda t: t.to_parquet(),
}
ODD_CELLS = [
    *("", " ", "NA", "nan", "inf", "-inf", "1e999", "-1", "0", "1", "1,234", "1.234,5", "9" * 400, "٣", "²", "%", "5%"),
    *("[", "[]", "[1, 2]", '{"a": 1}', ">", "=", "|", "\x00", "text", "label", "id", "Total", "x", "column 1", "0.5"),
]


@pytest.mark.parametrize("reader", TABLES)
def test_every_form_gives_the_clean_files_result(reader, tmp_path):
    (tmp_path / "clean.csv").write_text(text_of(TABLES[reader]), encoding="utf-8", newline="")
    clean = read(reader, tmp_path / "clean.csv")
    for name, save in FORMS.items():
        (tmp_path / name).write_bytes(save(TABLES[reader]))
        assert read(reader, tmp_path / name) == clean, name


def test_names_in_another_case_and_a_column_of_ticks_change_nothing(tmp_path):
    for reader, table in {
        "spectrum observed": TABLES["spectrum observed"].assign(task=["bread", "cake", *["BREAD", "ｃａｋｅ"] * 2]),
        "mlc prompts": TABLES["mlc prompts"].assign(status="checked"),
        "rav views": TABLES["rav views"].assign(status="checked"),
    }.items():
        table.to_csv(tmp_path / "changed.csv", index=False)
        TABLES[reader].to_csv(tmp_path / "clean.csv", index=False)
        assert read(reader, tmp_path / "changed.csv") == read(reader, tmp_path / "clean.csv"), reader


def test_the_index_of_a_filtered_frame_is_no_feature(tmp_path):
    table = TABLES["glass points"].iloc[[4, 1, 2]]
    table.to_csv(tmp_path / "some.csv")
    assert read_samples(tmp_path / "some.csv").features.to_dict("list") == table.to_dict("list")
    assert read_points(tmp_path / "some.csv").values.tolist() == table.to_numpy().tolist()


def test_a_first_row_like_pandas_header_is_named_and_its_repeats_stay(tmp_path):
    (tmp_path / "points.csv").write_text("0,1\n5,2\n0,1\n3,4\n")
    points = read_points(tmp_path / "points.csv")
    assert points.values.tolist() == [[5, 2], [0, 1], [3, 4]] and "counts from 0" in points.notes[0]


def test_long_names_above_numbers_are_a_header(tmp_path):
    table = TABLES["glass points"].set_axis(["Body mass in whole kilograms", "Height"], axis=1)
    table.to_csv(tmp_path / "long.csv", index=False)
    pd.testing.assert_frame_equal(read_samples(tmp_path / "long.csv").features, table)


def test_token_ids_are_never_taken_for_logprobs(tmp_path):
    TABLES["ellipse long"].drop(columns="logprob").to_csv(tmp_path / "ids.csv", index=False)
    with pytest.raises(CutawayError, match="token ids and no values"):
        read_outputs(tmp_path / "ids.csv")


def mangled_table(table, draw):
    """A table that still parses, so that the method's own reader gets to see it."""
    rows = [list(table.columns), *table.astype(str).to_numpy().tolist()]
    for _ in range(draw.randint(1, 3)):
        row, column, cell = draw.randrange(len(rows)), draw.randrange(len(rows[0])), draw.choice(ODD_CELLS)
        match draw.randrange(7):
            case 0:
                rows = rows[: row + 1]
            case 1:
                rows.append(list(rows[row]))
            case 2:
                rows = [[*each[:column], *each[column + 1 :]] or [""] for each in rows]
            case 3:
                rows = [[*each, each[column]] for each in rows]
            case 4:
                for each in rows[1:]:
                    each[column] = cell
            case _:
                rows[row][column] = cell
    return pd.DataFrame(rows[1:], columns=rows[0], dtype="str")


def mangled_bytes(content, draw):
    at = draw.randrange(len(content))
    added = draw.choice([b"", b'"', b"\n", b",", b"\xff", b"\0", b"[", draw.randbytes(draw.randint(1, 4))])
    return content[:at] + added + content[at + draw.choice([0, len(added), 5, len(content)]) :]


def survives(reading, *arguments):
    with suppress(CutawayError), warnings.catch_warnings(action="ignore"):
        reading(*arguments)


@pytest.mark.parametrize("trials", [8, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("reader", TABLES)
def test_a_mangled_table_is_read_or_refused_cleanly(reader, trials, tmp_path, monkeypatch):
    monkeypatch.setattr(row_parts, "PART_ROWS", 3)
    saved = {name: save(TABLES[reader]) for name, save in FORMS.items()}
    for trial in range(trials):
        draw = random.Random(f"{reader} {trial}")
        if trial % 4:
            table = mangled_table(TABLES[reader], draw)
            name = draw.choice(["german.csv", *["records.jsonl", "table.parquet"] * table.columns.is_unique])
            content = text_of(table).encode() if name.endswith("csv") else FORMS[name](table)
        else:
            content = mangled_bytes(saved[name := draw.choice(list(FORMS))], draw)
        (tmp_path / name).write_bytes(content)
        survives(read, reader, tmp_path / name)


@pytest.mark.parametrize("place", [163, 256], ids=["a vast struct", "an unknown type"])
def test_a_mat_file_that_would_crash_scipy_is_refused(place, tmp_path):
    content = bytearray(OTHER_FILES["nested.mat"][1])
    content[place] = 99
    (tmp_path / "a.mat").write_bytes(content)
    with pytest.raises(CutawayError, match=r"is damaged|cannot be read"):
        read_views(str(tmp_path / "a.mat"))


def hdf5(file):
    with h5py.File(file, "w", userblock_size=512) as opened:
        opened.update({"X1": VALUES.T, "X2": VALUES.T})


VALUES = -np.arange(1.0, 13).reshape(6, 2)
RESPONSE = b'{"choices": [{"logprobs": {"content": [{"token": "a", "logprob": -1, "top_logprobs": [%s]}]}}]}'
OTHER_FILES = {
    "a.npy": (read_points, written(lambda file: np.save(file, VALUES))),
    "a.npz": (read_views, written(lambda file: np.savez(file, X1=VALUES, X2=VALUES, y=[*"aabbcc"]))),
    "sparse.npz": (read_samples, written(lambda file: sparse.save_npz(file, sparse.csr_array(VALUES), False))),
    "a.safetensors": (read_outputs, safetensors_bytes({"logprobs": VALUES, "token_ids": np.arange(2)})),
    "v5.mat": (read_views, written(lambda file: savemat(file, {"X1": VALUES, "X2": sparse.csc_array(VALUES)}))),
    "nested.mat": (read_views, written(lambda file: savemat(file, {"set": {"X1": VALUES, "X2": VALUES, "by": "me"}}))),
    "v7.mat": (read_samples, written(lambda file: savemat(file, {"X": VALUES}, do_compression=True))),
    "v73.mat": (read_views, written(hdf5)),
    "spaces.txt": (read_points, written(lambda file: np.savetxt(file, VALUES, "%g", header="Mine\nx y"))),
    "response.json": (read_outputs, RESPONSE % b'{"token": "a", "logprob": -1}, {"token": "b", "logprob": -2}'),
    "a.png": (read_image, written(lambda file: Image.new("LA", (3, 2)).save(file, "PNG"))),
}


@pytest.mark.parametrize("trials", [4, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", OTHER_FILES)
def test_a_mangled_array_is_read_or_refused_cleanly(name, trials, tmp_path):
    reading, content = OTHER_FILES[name]
    (tmp_path / name).write_bytes(content)
    assert reading(str(tmp_path / name))
    for trial in range(trials):
        (tmp_path / name).write_bytes(mangled_bytes(content, random.Random(trial)))
        survives(reading, str(tmp_path / name))
