"""The command that writes the table of docs/speed.md. No figure is timed here."""

import pytest

from benchmarks.harness import Row
from benchmarks.speed import __main__ as speed


@pytest.fixture
def table(tmp_path, monkeypatch):
    old = [speed.line(name, Row("old", "", "1 s", True), "a CPU") for name in ("dp", "dp, GPU", "t3")]
    (page := tmp_path / "speed.md").write_text(f"Before\n\n{speed.HEADER}{''.join(old)}\nAfter\n", encoding="utf-8")
    monkeypatch.setattr(speed, "PAGE", page)
    return page


def test_a_part_replaces_its_own_rows_and_a_failed_one_keeps_them(table, monkeypatch):
    def measure(name, label, **_):
        return [speed.line(label, Row("a | b", "peer", "2 ×", False), "here")] if name == "dp" else None

    before = table.read_text(encoding="utf-8")
    monkeypatch.setattr(speed, "measure", measure)
    assert speed.main(["t3", "dp"]) == 1
    new = r"| dp | a \| b | peer | 2 × | **no** | here |"
    assert table.read_text(encoding="utf-8") == before.replace("| dp | old |  | 1 s | yes | a CPU |", new)


def test_an_unknown_name_is_refused_before_anything_runs(table, capsys):
    with pytest.raises(SystemExit):
        speed.main(["dp", "glas"])
    assert "no benchmark 'glas'" in capsys.readouterr().err


def test_the_manual_holds_the_table_and_every_gpu_part_exists():
    assert speed.HEADER in speed.PAGE.read_text(encoding="utf-8")
    assert set(speed.WITH_A_GPU) <= set(speed.names())
