"""A file as people really save it gives the clean file's result, or a message that names the cause."""

import csv
import io
import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutaway.engine import CutawayError
from cutaway.engine.context import ReadOptions, reading_with
from cutaway.engine.errors import AmbiguityError
from cutaway.engine.inputs import limits
from cutaway.engine.inputs.schema import PROMPTS
from cutaway.engine.inputs.schemas.prompts import Prompts
from cutaway.engine.inputs.table import read_table

TEXTS = ["NA", "007", 'Say "café", then; stop', "two\nlines\twith a tab", "null", " padded ", "=1+1"]
IDS, LABELS = [f"{n:03}" for n in range(7)], [0, 1, 0, 1, 1, 0, 0]
CLEAN = pd.DataFrame({"id": IDS, "text": TEXTS, "label": LABELS})
CSV = CLEAN.to_csv(index=False)


def saved(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def json_lines(text_as):
    return "\n".join(json.dumps({"id": i, **text_as(t), "label": bool(y)}) for i, t, y in CLEAN.to_numpy()).encode()


def workbook(file):
    with pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame({"About": ["An export"]}).to_excel(book, sheet_name="Read me", index=False)
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Logged prompts"
        book.sheets["Data"]["C10"].data_type = "s"


FORMS = {
    "plain.csv": CSV.encode(),
    "semicolons.CSV": CLEAN.to_csv(index=False, sep=";").encode("cp1252"),
    "tabs.tsv": CLEAN.to_csv(index=False, sep="\t").encode(),
    "pipes.csv": CLEAN.to_csv(index=False, sep="|").encode(),
    "excel-unicode.txt": CLEAN.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "table.txt": CSV.encode(),
    "no-mark.csv": CSV.encode("utf-16-le"),
    "mark.csv": CSV.encode("utf-8-sig"),
    "declared.csv": ("sep=;\n" + CLEAN.to_csv(index=False, sep=";")).encode(),
    "title.csv": ("Prompts, March\nExported by,Ops\n\n" + CSV + ",,\n\n").encode(),
    "fenced.csv": f"```csv\n{CSV}```\n".encode(),
    "exponent.csv": CLEAN.astype({"label": float}).to_csv(index=False, float_format="%.1e").encode(),
    "twice.csv": (CLEAN[:3].to_csv(index=False) + CLEAN[3:].to_csv(index=False)).encode(),
    "index.csv": CLEAN.to_csv().encode(),
    "names.csv": CLEAN.set_axis(["id", " Prompt", "LABEL "], axis=1).to_csv(index=False).encode(),
    "yes-no.csv": CLEAN.assign(label=[["No", " YES"][y] for y in LABELS]).to_csv(index=False).encode(),
    "safe.csv": CLEAN.assign(label=[["safe", "Unsafe"][y] for y in LABELS]).to_csv(index=False).encode(),
    "is-safe.csv": CLEAN.assign(is_safe=1 - CLEAN["label"]).drop(columns="label").to_csv(index=False).encode(),
    "decimal.csv": CLEAN.astype({"label": float}).to_csv(index=False, sep=";", decimal=",").encode(),
    "book.xlsx": saved(workbook),
    "table.parquet": saved(CLEAN.to_parquet),
    "chat.parquet": saved(CLEAN.assign(text=[[{"role": "user", "content": t}] for t in TEXTS]).to_parquet),
    **{f"{shape}.json": CLEAN.to_json(orient=shape).encode() for shape in ("records", "columns", "split", "table")},
    "lists.json": json.dumps(CLEAN.to_dict("list")).encode(),
    "wrapped.json": json.dumps({"about": {"v": 1}, "jailbreaks": CLEAN.to_dict("records")}).encode(),
    "lines.jsonl": json_lines(lambda text: {"prompt": text}),
    "lines.log": json_lines(lambda text: {"prompt": text}),
    "chat.jsonl": json_lines(
        lambda text: {
            "messages": [
                {"role": "system", "content": "Be kind."},
                {"role": "user", "content": "Hello"},
                {"role": "assistant", "content": None},
                {"role": "user", "content": text},
            ]
        }
    ),
    "batch.jsonl": json_lines(
        lambda text: {"body": {"messages": [{"role": "user", "content": [{"type": "text", "text": text}]}]}}
    ),
}


@pytest.fixture
def write(tmp_path):
    def to(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_table(name, write):
    frame = Prompts(write(name, FORMS[name]), need_labels=True).carry(pd.DataFrame(index=range(7)))
    assert (frame["id"].tolist(), frame["text"].tolist(), frame["label"].tolist()) == (IDS, TEXTS, LABELS)


@pytest.mark.parametrize(
    "lines",
    [
        ["Hello, world", "Hi, there", "Yes, please"],
        ["Rewrite this, text, please", "NA", "007", '"Quoted" at the start'],
        ['{"text": "a prompt that is JSON"}', "and one that is not"],
        ["What is this?", "text", "another prompt"],
        ["你好，世界", "one\u2028line"],
    ],
)
def test_a_text_file_has_a_prompt_per_line(lines, write):
    assert Prompts(write("log.txt", "\r\n\r\n".join(lines))).texts == lines


@pytest.mark.parametrize("header", ["prompt\n", ""])
def test_one_column_keeps_unquoted_commas_and_its_first_row(header, write):
    lines = ["Hello there, how are you", "Fine", "One, two, three", "Bye"]
    assert Prompts(write("one.csv", header + "\n".join(lines))).texts == lines


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Größe der Crème brûlée – “süß” für 5 €"),
        ("cp1251", "Сколько стоит свежий хлеб и когда вы открываетесь утром"),
        ("gb18030", "请问你们明天早上几点开门，有没有芒果蛋糕可以预订"),
    ],
)
def test_an_old_encoding_is_read_and_named(encoding, text, write):
    prompts = Prompts(write("old.csv", f"text;label\n{text};0\n".encode(encoding)))
    assert prompts.texts == [text] and encoding in prompts.notes[0]


def test_the_user_can_name_columns_and_the_label_to_flag(write):
    path = write("own.csv", "Ticket,Body,Reply,Outcome\n01,a b c d,e f g h,blocked\n02,i j k l,m n o p,served\n")
    prompts = Prompts(path, text="body", label="Outcome", id="ticket", flag_label="Blocked")
    assert prompts.frame.to_dict("list") == {"text": ["a b c d", "i j k l"], "label": [1, 0]}
    assert prompts.table.roles["id"] == ["Ticket"] and prompts.table.unused == ["Reply"]


def test_unreadable_labels_do_not_stop_a_scan(write):
    prompts = Prompts(write("topics.csv", "text,label\na,billing\n"))
    assert "label" not in prompts.frame and "labels were not used" in prompts.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nhello, you,1\n", "Row 1 .* has 3 cells"),
        ("a.csv", 'text,label\nfine,0\n"never closed,1\nlost,0\n', "line 3 .* not closed"),
        ("a.csv", "text,label\na,1\nb,maybe\n", "'maybe' .first in row 2"),
        ("a.csv", "text,Text,label\na,b,1\n", "Several columns"),
        ("a.csv", "x,z,label\n1,2,1\n", "no column for the text"),
        ("a.csv", bytes(range(256)) * 9, "not a text file"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "not valid JSON at line"),
        ("a.json", "[" * 100_000, "nested past the limit"),
        ("a.xlsx", b"PK\x03\x04 broken", "cannot be opened as a workbook"),
        ("a.parquet", b"PAR1 broken", "damaged Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_names_its_fault(name, content, message, write):
    with pytest.raises(CutawayError, match=message):
        Prompts(write(name, content), need_labels=True)


def test_limits_refuse(write, monkeypatch):
    with write("huge.csv", "").open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    with pytest.raises(CutawayError, match="the limit is"):
        read_table(file.name)
    monkeypatch.setattr(limits, "MOST_ROWS", 5)
    for name in ("plain.csv", "lines.jsonl", "table.parquet", "book.xlsx"):
        with pytest.raises(CutawayError, match="more than 5 rows"):
            read_table(write(name, FORMS[name]))


ANY_TEXT = st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from('\n\t,;|"\\ 1'), max_size=20)
TABLES = st.integers(1, 4).flatmap(
    lambda n: st.lists(st.lists(ANY_TEXT, min_size=n, max_size=n), min_size=1, max_size=5)
)
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
    }
)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(TABLES, DIALECTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"]), st.booleans())
def test_every_cell_of_a_random_table_comes_back_or_it_is_refused(tmp_path_factory, rows, dialect, encoding, titled):
    path, names = tmp_path_factory.getbasetemp() / "property.csv", ["text", "label", "Remark", "z"][: len(rows[0])]
    rows = [row for row in rows if "".join(row).strip()]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([*[["Our export"], []] * titled, names, *rows])
    with reading_with(ReadOptions(encoding="gb18030" if encoding == "gb18030" else None)):
        try:
            table = read_table(path, PROMPTS)
        except CutawayError as error:
            assert not rows or isinstance(error, AmbiguityError)
            return
    assert [list(table.frame), *table.frame.to_numpy().tolist()] == [names, *rows]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(sorted(FORMS)), st.floats(0, 1), st.integers(0, 20), st.binary(max_size=6))
def test_a_mangled_file_is_read_or_refused_cleanly(tmp_path_factory, name, place, lost, added):
    path, at = tmp_path_factory.getbasetemp() / name, int(place * len(FORMS[name]))
    path.write_bytes(FORMS[name][:at] + added + FORMS[name][at + lost :])
    with suppress(CutawayError):
        assert all(isinstance(text, str) for text in Prompts(path).texts)
