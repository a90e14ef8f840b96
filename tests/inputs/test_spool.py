"""A table that is read in parts gives what it gives when read whole."""

import json
import random

import pandas as pd
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.inputs.formats import parts
from cutaway.engine.inputs.schemas import spool
from cutaway.engine.inputs.schemas.prompts import read_prompts
from cutaway.engine.inputs.schemas.spool import spool_prompts

ROWS = 2001


@pytest.fixture(autouse=True)
def no_file_is_small(monkeypatch):
    monkeypatch.setattr(parts, "SMALL_BYTES", 0)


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


STREAMED = {
    "plain.csv": lambda t: t.to_csv(index=False).encode(),
    "excel.csv": lambda t: ("Our log\r\n\r\n" + t.to_csv(index=False, sep=";")).encode("utf-8-sig"),
    "joined.tsv": lambda t: (t[:1500].to_csv(index=False, sep="\t") + t[1500:].to_csv(index=False, sep="\t")).encode(),
    "total.csv": lambda t: (t.to_csv(index=False) + "Total,2001,7\n").encode(),
    "odd label.csv": lambda t: (t.to_csv(index=False) + "9,last,maybe\n").encode(),
    "records.jsonl": lambda t: lines({k: v for k, v in row.items() if v} for row in t.to_dict("records")),
    "chats.jsonl": chats,
    "table.parquet": lambda t: t.to_parquet(),
}
WHOLE = {
    "wide.csv": lambda t: t.to_csv(index=False).encode("utf-16"),
    "late accent.csv": lambda t: b"text,label\n" + b"plain,0\n" * 200_000 + "café,1\n".encode("cp1252"),
    "late label.jsonl": lambda t: lines([*t[["Prompt"]].to_dict("records"), {"Prompt": "last", "label": 1}]),
    "late spelling.jsonl": lambda t: lines([*t[["Prompt"]].to_dict("records")[:2000], {"PROMPT": "last"}]),
    "document.jsonl": lambda t: t.to_json(orient="records", indent=1).encode(),
    "unnamed.parquet": lambda t: t[["Prompt"]].set_axis(["said"], axis=1).to_parquet(),
}


@pytest.mark.parametrize("name", [*STREAMED, *WHOLE])
def test_parts_add_up_to_the_whole(name, tmp_path, monkeypatch):
    (tmp_path / name).write_bytes((STREAMED | WHOLE)[name](prompts()))
    whole = read_prompts(tmp_path / name)
    if name in STREAMED:
        monkeypatch.delattr(spool, "read_table")
    spooled = spool_prompts(tmp_path / name)
    findings = pd.DataFrame({"n": range(len(spooled))})
    pd.testing.assert_frame_equal(pd.concat(spooled.beside(findings), ignore_index=True), whole.frame.join(findings))
    assert (spooled.columns, spooled.notes) == (whole.columns, whole.notes)
    assert spooled.blank.tolist() == whole.blank.tolist()


@pytest.mark.parametrize(
    ("name", "ending", "message"),
    [
        ("plain.csv", b"1,too,many,cells\n", "Row 2,002"),
        ("plain.csv", b'1,"never closed,0\n', "double quote"),
        ("records.jsonl", b"{broken\n", "line 2,002"),
    ],
)
def test_a_fault_in_the_last_part_is_named_before_any_scan(name, ending, message, tmp_path):
    (tmp_path / name).write_bytes(STREAMED[name](prompts()) + ending)
    with pytest.raises(CutawayError, match=message):
        spool_prompts(tmp_path / name)
