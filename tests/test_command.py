"""The `cutaway` command, and the code that a page offers to copy."""

import json
import shlex

import pandas as pd
import pytest

from cutaway.engine import experiments, load, run
from cutaway.engine.cli.main import main
from cutaway.engine.lab.export.code import as_command, as_python


def printed(capsys, *words):
    assert main([str(word) for word in words]) == 0
    return capsys.readouterr().out


def test_list_names_every_experiment_and_each_has_help(capsys):
    assert [each["name"] for each in json.loads(printed(capsys, "list", "--json"))] == list(experiments())
    for name, experiment in experiments().items():
        with pytest.raises(SystemExit, match="0"):
            main(["run", name, "--help"])
        shown = capsys.readouterr().out
        assert all(f"--{setting.replace('_', '-')}" in shown for setting in experiment.settings.model_fields)


def test_run_prints_one_object_and_reuses_it_unless_fresh(capsys, tiny_detector):
    words = ["run", "graphshield.scan", "--detector", tiny_detector, "--max-tokens", "200", "--json"]
    first, again, fresh = (json.loads(printed(capsys, *words, *more)) for more in ([], [], ["--fresh"]))
    assert first["id"] == again["id"] != fresh["id"]
    assert first["settings"]["max_tokens"] == 200 and first["metrics"] == load(first["id"]).metrics


def test_export_keeps_text_exact_in_parquet_and_harmless_in_csv(capsys, tiny_detector, tmp_path):
    texts = ["=1+1", "-x", "NA", "a\rb"]
    result = run("graphshield.scan", detector=tiny_detector, data=texts)
    printed(capsys, "export", result.id, "--to", tmp_path)
    assert pd.read_parquet(tmp_path / "scores.parquet")["text"].tolist() == texts
    exported = pd.read_csv(tmp_path / "scores.csv", keep_default_na=False)
    assert exported["text"].tolist() == ["'=1+1", "'-x", "NA", "a\rb"]
    assert exported["score"].tolist() == pytest.approx(result.tables["scores"]["score"].tolist())
    assert main(["export", result.id, "--to", str(tmp_path)]) == 2
    assert "already holds" in capsys.readouterr().err


def test_copied_code_makes_the_same_run(capsys, tiny_model, tiny_detector, few_prompts):
    for result in (
        run("graphshield.inspect", detector=tiny_detector, prompt='-it\'s "$(date)"\n`x`'),
        run("graphshield.fit", model=tiny_model, data=few_prompts, anchors=["no", "sorry"], drop_prefix=False),
    ):
        assert json.loads(printed(capsys, *shlex.split(as_command(result))[1:], "--json"))["id"] == result.id
        names = {}
        exec(as_python(result), names)
        capsys.readouterr()
        assert names["result"].id == result.id


def test_doctor_reports_the_machine_and_sizes_a_model(capsys, home, tiny_model):
    report = json.loads(printed(capsys, "doctor", "--json", "--model", tiny_model))
    assert report["home folder"] == str(home) and "torch" in report["versions"]
    assert report[tiny_model].startswith("LlamaForCausalLM")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("frobnicate", "invalid choice"),
        ("run graphshield.fitt", "Did you mean 'graphshield.fit'"),
        ("run graphshield.fit --target-fp 0.1", "Did you mean '--target-fpr'"),
        ("run graphshield.fit --target-fpr 7", "less than or equal to 0.5"),
        ("run graphshield.fit --device gpu", "auto, cpu, mps"),
        ("run graphshield.inspect --prompt ''", "prompt is empty"),
        ("run graphshield.inspect --model ./no/such/folder", "no file"),
        ("export nothing --to out", "no run 'nothing'"),
        ("--port 99999", "cannot listen"),
    ],
)
def test_a_users_error_exits_2_with_one_message(words, message, capsys):
    assert main(shlex.split(words)) == 2
    out, err = capsys.readouterr()
    assert out == "" and message in err and err.count("\n") == 1
