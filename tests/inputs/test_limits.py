"""A file past a limit is refused before it is parsed, and no file within them is."""

import sys

import openpyxl
import pandas as pd
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.inputs import limits
from cutaway.engine.inputs.schema import PROMPTS
from cutaway.engine.inputs.schemas.samples import read_samples
from cutaway.engine.inputs.table import read_table
from tests.support.oversized import FILES, refusal


@pytest.mark.parametrize("shape", ["csv", "jsonl", "json", "wrapped"])
def test_a_file_at_the_limit_is_read_and_one_row_more_is_refused_before_its_rows_are_made(shape, tmp_path, monkeypatch):
    path, most = tmp_path / f"rows.{shape.replace('wrapped', 'json')}", 2000

    def write(count):
        rows = pd.DataFrame({"text": ['Two\nlines, "quoted"' + "." * 600] * count, "label": 1})
        listed = rows.to_json(orient="records", lines=shape == "jsonl")
        csv = "Our log,\n" + rows.to_csv(index=False) + ",\n" * 50
        path.write_text({"csv": csv, "wrapped": f'{{"by": "me", "data": {listed}}}'}.get(shape, listed))

    monkeypatch.setattr(limits, "MOST_ROWS", most)
    write(most)
    assert len(read_table(path, PROMPTS).frame) == most
    write(most + 1)
    monkeypatch.setattr(pd, "DataFrame", None)
    with pytest.raises(CutawayError, match="more than 2,000 rows"):
        read_table(path, PROMPTS)


def test_an_empty_cell_with_a_format_does_not_widen_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["XFD1000000"].number_format = "text", "Rye?", "0.00"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", PROMPTS).frame.to_dict("list") == {"text": ["Rye?"]}


def test_a_text_that_parquet_holds_once_counts_each_time(tmp_path, monkeypatch):
    pd.DataFrame({"text": ["rye" * 1000] * 2000}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits.require_unpacked_size, "__defaults__", (10**6,))
    with pytest.raises(CutawayError, match="unpacked"):
        read_table(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["columns.csv", "stray-cell.xlsx", "packed.mat", "rows.npy"])
def test_a_small_file_past_a_limit_is_refused(name, tmp_path):
    FILES[name](tmp_path / name)
    with pytest.raises(CutawayError, match="the limit"):
        read_samples(tmp_path / name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap is Linux's.")
@pytest.mark.parametrize("name", FILES)
def test_each_limit_refuses_under_a_memory_cap(name, tmp_path):
    assert "the limit" in refusal(name, tmp_path)[1]
