"""SQL over the runs, with a chart of the answer."""

import io
from functools import partial

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.exports import download
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.lab import SQL_COLUMNS, SQL_MEMORY_MB, SQL_SECONDS, csv_bytes, find_runs, run_query
from cutaway.engine.plots import answers

EXAMPLES = {
    "Time by experiment": (
        "SELECT experiment, sum(seconds) AS seconds, count(*) AS runs\nFROM runs\nGROUP BY experiment\nORDER BY 2 DESC"
    ),
    "A metric against a setting": (
        "SELECT (settings->>'steps')::INT AS steps, metrics['error'] AS error,\n"
        "       settings->>'sampler' AS sampler\n"
        "FROM runs\nWHERE experiment = 'glass.sample'\nORDER BY steps"
    ),
    "Spread of each metric": (
        "SELECT metric, avg(value) AS mean, stddev(value) AS sd, count(*) AS runs, experiment\n"
        "FROM metrics\nGROUP BY ALL\nORDER BY experiment, metric"
    ),
    "A recorded run's table": 'SELECT score, status, text\nFROM "graphshield-scan".scores',
}


def render() -> None:
    st.subheader("Ask a question of all your runs", anchor=False)
    entries = find_runs()
    main, side = st.columns([2.8, 1], gap="medium")
    with side:
        st.markdown("  \n".join(f"**{name}** :gray[{plain(columns)}]" for name, columns in SQL_COLUMNS.items()))
        tables = sorted({name for each in entries for name in each.run.tables})
        st.caption(
            "A result table's name gives its rows from every run, with a `run_id`; `ID.NAME` gives one run's. "
            + f"Yours have: {plain(', '.join(tables))}." * bool(tables)
        )
    with main:
        usual = st.session_state.setdefault("sql.usual", next(iter(EXAMPLES)) if entries else list(EXAMPLES)[-1])
        example = st.pills("Examples", list(EXAMPLES), default=usual, required=True, key="example", bind="query-params")
        if st.session_state.get("sql.example") != example:
            st.session_state.update({"sql.example": example, "query": EXAMPLES[example or usual]})
        query = st.text_area("Query", height="content", key="query", persist_state="session")
        with st.container(horizontal=True, vertical_alignment="center"):
            pressed = st.button("Run the query", type="primary")
            st.caption(f"DuckDB's SQL: one SELECT, {SQL_SECONDS:g} s, {SQL_MEMORY_MB} MB and no files.")
    if pressed or st.session_state.get("sql.query") != query:
        try:
            st.session_state["sql.answer"] = run_query(query).frame()
        except CutawayError as error:
            st.session_state["sql.answer"] = str(error)
        st.session_state["sql.query"] = query
    answer = st.session_state["sql.answer"]
    if isinstance(answer, str):
        first, _, where = answer.partition("\n")
        st.error(plain(first))
        if where.strip():
            st.code(where.strip("\n"), None)
    else:
        _answer(answer)


def _answer(table: pd.DataFrame) -> None:
    for note in table.attrs["notes"]:
        st.warning(plain(note))
    if table.empty:
        st.info("No rows match.")
        return
    left, right = st.columns(2, gap="medium")
    with left:
        st.dataframe(table, hide_index=True, height=min(38 + 35 * len(table), 400), placeholder="–")
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(counted(len(table), "row"))
            download("CSV", partial(csv_bytes, table), "answer.csv")
            download("Parquet", partial(_parquet, table), "answer.parquet")
    with right:
        _chart(table)


@st.fragment
def _chart(table: pd.DataFrame) -> None:
    numbers, names = list(table.select_dtypes("number")), list(table.columns)
    if not numbers:
        st.caption("Select a column of numbers to get a chart.")
        return
    kind, x, y, group = answers.guess(table)
    picture, key = st.container(), f"sql.{hash(tuple(names))}"
    columns = st.columns(4)
    kind = columns[0].selectbox("Chart", answers.KINDS, answers.KINDS.index(kind), key=f"{key}.kind")
    x = columns[1].selectbox("Across", names, names.index(x), key=f"{key}.x")
    y = columns[2].selectbox("Up", numbers, numbers.index(y), key=f"{key}.y", disabled=kind == "Histogram")
    groups = [None, *(name for name in names if table[name].nunique() <= answers.MOST_GROUPS)]
    group = columns[3].selectbox("Colour", groups, groups.index(group), lambda name: name or "None", key=f"{key}.by")
    with picture:
        chart(answers.draw(table, kind, x, y, group), "answer")


def _parquet(table: pd.DataFrame) -> bytes:
    content = io.BytesIO()
    too_wide = list(table.select_dtypes("object"))  # integers past 64 bits
    table.astype(dict.fromkeys(too_wide, "str")).to_parquet(content, index=False)
    return content.getvalue()
