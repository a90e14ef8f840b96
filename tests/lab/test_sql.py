"""SQL against the same answer from pandas, and its limits."""

import pytest

from cutaway.engine import CutawayError, label_run, run, sql
from cutaway.engine.lab.store.cleanup import trash
from tests.docs.manual import blocks


def test_answers_match_the_runs():
    words = 'it\'s "quoted"\n\x00; DROP TABLE runs; -- 日本'
    results = [run("toy.quick", seed=seed, act=words) for seed in range(4)]
    label_run(results[0].id, name=words)
    trash([results.pop().id])
    answer = sql(
        "SELECT name, s.value AS act, (settings->>'seed')::INT AS seed, m.value, metrics['gained'] AS gained, total "
        "FROM runs JOIN metrics m ON m.run_id = id JOIN settings s ON s.run_id = id "
        "JOIN (SELECT run_id, sum(n) AS total FROM parts GROUP BY 1) p ON p.run_id = id "
        "WHERE metric = 'value' AND setting = 'act' ORDER BY seed"
    )
    assert answer.to_numpy().tolist() == [
        [words * (seed == 0), words, seed, each.metrics["value"], each.metrics["gained"], 6]
        for seed, each in enumerate(results)
    ]
    one = sql(f"FROM {results[1].id}.parts", rows=4)
    assert one.to_numpy().tolist() == [[results[1].id, n] for n in (0, 0, 1, 1)] and "first 4" in one.attrs["notes"][0]


def test_an_empty_store_and_damaged_runs_still_answer():
    assert sql("SELECT count(*) FROM metrics").iloc[0, 0] == 0
    good, no_table, no_record = (run("toy.quick", seed=seed) for seed in range(3))
    (no_table.folder / "tables" / "parts.parquet").write_bytes(b"PAR1")
    (no_record.folder / "run.json").write_text("{")
    answer = sql("SELECT DISTINCT run_id FROM parts")
    assert answer["run_id"].tolist() == [good.id] and no_table.id in answer.attrs["notes"][0]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM read_text('{folder}/secret.csv')", "neither read nor write"),
        ("FROM '{folder}/secret.csv'", "neither read nor write|does not exist"),
        ("FROM glob('{folder}/*')", "neither read nor write"),
        ("COPY runs TO '{folder}/out.csv'", "one SELECT"),
        ("SET enable_external_access = true; FROM runs", "one SELECT"),
        ("SELECT len(repeat('x', 3000000000))", "more than its 512 MB"),
        ("SELECT nothing FROM runs", "nothing"),
    ],
)
def test_files_and_memory_are_out_of_reach(query, message, tmp_path):
    (tmp_path / "secret.csv").write_text("a\n1")
    with pytest.raises(CutawayError, match=message):
        sql(query.format(folder=tmp_path))
    assert not (tmp_path / "out.csv").exists()


def test_time_is_limited():
    with pytest.raises(CutawayError, match=r"limit of 0\.3 s"):
        sql("SELECT sum(hash(range)) FROM range(1000000000000)", seconds=0.3)


def test_the_manuals_query_runs(empty_home):
    errors = {
        name: run("glass.sample", sampler=name, samples=20, baselines=False).metrics["error"] for name in ("ode", "sde")
    }
    assert dict(sql(*blocks("history", "sql")).to_numpy()) == pytest.approx(errors)
