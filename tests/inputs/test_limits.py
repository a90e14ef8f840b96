"""A file past a limit is refused before it is parsed, and no file within them is."""

import csv
import json
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutaway.engine import CutawayError
from cutaway.engine.inputs import limits
from cutaway.engine.inputs.formats import skimming, tables
from cutaway.engine.inputs.formats.tables import read_table
from cutaway.engine.inputs.schemas.samples import read_samples
from tests.support.oversized import FILES, refusal

TEXTS = st.lists(st.text('a \n"\\,;[]{}é', max_size=8), min_size=4, max_size=12)
SEEDED = settings(max_examples=30, deadline=None, derandomize=True, database=None)


def skims_exactly(path, rows, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(skimming, "_CHUNK", chunk)
        patch.setattr(limits, "MOST_ROWS", rows)
        skimming.require_small_text(path)
        patch.setattr(limits, "MOST_ROWS", rows - 1)
        patch.delattr(tables, "decode")
        with pytest.raises(CutawayError, match=f"more than {rows - 1} rows"):
            read_table(path)


@SEEDED
@given(TEXTS, st.integers(1, 12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(",;\t"))
def test_the_rows_of_a_csv_are_counted_from_its_bytes(tmp_path_factory, texts, chunk, encoding, separator):
    path = tmp_path_factory.getbasetemp() / "skimmed.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        rows = [row for text in texts for row in ([text, 1], ["", ""], [])]
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_MINIMAL).writerows([["text", "label"], *rows])
    skims_exactly(path, len(texts), chunk)


@SEEDED
@given(TEXTS, st.sampled_from([1, 2, 7, 12, 300]), st.sampled_from(["lines", "list", "wrapped"]))
def test_the_records_of_json_are_counted_from_its_bytes(tmp_path_factory, texts, chunk, shape):
    path = tmp_path_factory.getbasetemp() / "skimmed.json"
    records = [{"id": 1, "messages": [{"role": "user", "content": text}] * 3} for text in texts]
    documents = {"lines": records, "list": [records], "wrapped": [{"by": "me", "data": records}]}[shape]
    path.write_text("\n".join(json.dumps(each, indent=chunk % 2 or None) for each in documents))
    skims_exactly(path, len(texts), chunk)


def test_nesting_is_read_up_to_its_limit(tmp_path):
    levels = limits.MOST_LEVELS - 1
    (tmp_path / "deep.jsonl").write_text(f'{{"text": "a", "more": {"[" * levels}{"]" * levels}}}\n' * 2)
    assert read_table(tmp_path / "deep.jsonl").frame["text"].tolist() == ["a", "a"]


def test_an_empty_cell_with_a_format_does_not_widen_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1000000"].number_format = "text", "Rye?", "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["text"]).frame.to_dict("list") == {"text": ["Rye?"]}


def test_a_text_that_parquet_holds_once_counts_each_time(tmp_path, monkeypatch):
    pd.DataFrame({"text": ["rye" * 1000] * 2000}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits.require_unpacked_size, "__defaults__", (10**6,))
    with pytest.raises(CutawayError, match="unpacked"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["columns.csv", "just-nested.json", "stray-cell.xlsx", "packed.mat", "rows.npy"])
def test_a_small_file_past_a_limit_is_refused(name, tmp_path):
    FILES[name](tmp_path / name)
    with pytest.raises(CutawayError, match="the limit"):
        read_samples(tmp_path / name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
@pytest.mark.parametrize("name", FILES)
def test_each_limit_refuses_under_a_memory_cap(name, tmp_path):
    assert "the limit" in refusal(name, tmp_path)[1]
