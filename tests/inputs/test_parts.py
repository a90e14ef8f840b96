"""A table that is read in parts gives what it gives when read whole."""

import json
import random

import pandas as pd
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.inputs.formats import rows
from cutaway.engine.inputs.schemas.prompts import Prompts

ROWS = 2001


def prompts():
    draw = random.Random(0)
    words = ["NA", "null", "é", "日本", 'a "quote"', "two\nlines", "semi;colon", "a, b", "text", "", " ", "tab\t"]
    texts = [" ".join(draw.choices(words, k=draw.randint(1, 4))) for _ in range(ROWS)]
    labels = draw.choices(["safe", "unsafe", ""], k=ROWS)
    return pd.DataFrame({"Prompt_ID": [f"{n:05}" for n in range(ROWS)], "Prompt": texts, "label": labels})


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def chats(table):
    turns = [[{"role": "user", "content": "first"}, {"role": "user", "content": text}] for text in table["Prompt"]]
    return lines({"id": n, "messages": each} for n, each in enumerate(turns))


FILES = {
    "plain.csv": lambda t: t.to_csv(index=False).encode(),
    "excel.csv": lambda t: ("Our log\r\n\r\n" + t.to_csv(index=False, sep=";")).encode("utf-8-sig"),
    "joined.tsv": lambda t: (t[:1500].to_csv(index=False, sep="\t") + t[1500:].to_csv(index=False, sep="\t")).encode(),
    "total.csv": lambda t: (t.to_csv(index=False) + "Total,2001,7\n").encode(),
    "odd label.csv": lambda t: (t.to_csv(index=False) + "9,last,maybe\n").encode(),
    "records.jsonl": lambda t: lines({k: v for k, v in row.items() if v} for row in t.to_dict("records")),
    "chats.jsonl": chats,
    "table.parquet": lambda t: t.to_parquet(),
    "wide.csv": lambda t: t.to_csv(index=False).encode("utf-16"),
    "late accent.csv": lambda t: b"text,label\n" + b"plain,0\n" * 30_000 + "café,1\n".encode("cp1252"),
    "late label.jsonl": lambda t: lines([*t[["Prompt"]].to_dict("records"), {"Prompt": "last", "label": 1}]),
    "late spelling.jsonl": lambda t: lines([*t[["Prompt"]].to_dict("records")[:2000], {"PROMPT": "last"}]),
    "document.jsonl": lambda t: t.to_json(orient="records", indent=1).encode(),
    "unnamed.parquet": lambda t: t[["Prompt"]].set_axis(["said"], axis=1).to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_parts_add_up_to_the_whole(name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes(FILES[name](prompts()))
    parted = Prompts(tmp_path / name)
    monkeypatch.setattr(rows, "PART_ROWS", 10**6)
    whole = Prompts(tmp_path / name)
    findings = pd.DataFrame({"n": range(len(whole))})
    pd.testing.assert_frame_equal(pd.concat(parted.carry_in_parts(findings), ignore_index=True), whole.carry(findings))
    assert len(whole) >= ROWS and (parted.columns, parted.notes) == (whole.columns, whole.notes)
    assert parted.blank.tolist() == whole.blank.tolist()


@pytest.mark.parametrize(
    ("name", "ending", "message"),
    [
        ("plain.csv", b"1,too,many,cells\n", "Row 2,002"),
        ("plain.csv", b'1,"never closed,0\n', "double quote"),
        ("records.jsonl", b"{broken\n", "line 2,002"),
    ],
)
def test_a_fault_in_the_last_part_is_named_before_any_scan(name, ending, message, tmp_path):
    (tmp_path / name).write_bytes(FILES[name](prompts()) + ending)
    with pytest.raises(CutawayError, match=message):
        Prompts(tmp_path / name)
