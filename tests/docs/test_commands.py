"""Runs each page's commands in order, as a reader would. Tiny models and short runs stand in for the real ones."""

import re
import shlex

import pytest

from cutaway.engine import runs
from cutaway.engine.cli.main import main
from cutaway.engine.lab.core import runner
from cutaway.engine.lab.studies import points
from cutaway.engine.references import is_hub_id
from tests.docs.manual import examples
from tests.docs.readers_files import write_files
from tests.methods.t3.chat_server import event
from tests.support.tiny import resolved, save_tiny

# These wait for clients or other machines. test_serve, test_shared_lab, test_cluster and test_replay start them.
NEEDS_ANOTHER_PROCESS = re.compile(r"^cutaway (serve|worker|--port) ?|--scheduler|replay --server")
COMMANDS = [
    pytest.param(page, lines, id=name)
    for name, page, found in examples("bash")
    if (lines := [line for line in "".join(found).splitlines() if line.startswith("cutaway ")])
    if not all(map(NEEDS_ANOTHER_PROCESS.search, lines))
]
ID_IS_A_DETECTOR = ("ensembleshap", "publishing", "sweeps")  # elsewhere it is a run that the page has made
NO_SIZES = ("canary", "languages")  # tiny settings that suit only the tiny data
SMALLER = {"glass.steer": {"samples": 2, "particles": 2, "steps": 2}}  # its classifier is a real one
MAKERS = ("fit", "train", "tune", "detect", "repair")


def tiny_stand_in(experiment, name, fixture, tmp_path):
    if experiment.name.startswith("glass."):
        from tests.methods.glass.tiny_pipelines import build

        build("ddpm")[0].save_pretrained(tmp_path / "ddpm")
        return str(tmp_path / "ddpm")
    if (own := experiment.tiny.get(name, "@tiny_model")) != "@tiny_model":
        return fixture(own[1:])
    return save_tiny(tmp_path / name, max_position_embeddings=1024)


@pytest.mark.slow
@pytest.mark.real_model
@pytest.mark.parametrize(("page", "lines"), COMMANDS)
def test_the_commands_run(page, lines, request, tmp_path, monkeypatch, capsys):
    fixture, prepare = request.getfixturevalue, runner.prepare

    def made_small(experiment, values):
        if words[0] == "scorecard" and experiment.name != "scorecard":  # a claim's own sizes and models give way too
            tiny = {name: resolved(value, fixture) for name, value in experiment.tiny.items()}
            return prepare(experiment, values | tiny)
        kinds = experiment.references()
        sizes = {name: value for name, value in experiment.tiny.items() if name not in (*kinds, *NO_SIZES)}
        models = {
            name: tiny_stand_in(experiment, name, fixture, tmp_path)
            for name, value in values.items()
            if name in kinds and kinds[name].kind == "model" and isinstance(value, str) and is_hub_id(value)
        }
        sizes |= SMALLER.get(experiment.name, {})
        if "deactivate" in values:
            del sizes["strength"]
        return prepare(experiment, sizes | values | models)

    monkeypatch.chdir(tmp_path)
    for line in filter(lambda line: not NEEDS_ANOTHER_PROCESS.search(line), lines):
        line = re.sub(r" +# .*", "", line)
        if "--server" in line:
            fixture("server").body = event("Let it rise.", "stop") + "data: [DONE]\n\n"
            line = re.sub(r"http://\S+", fixture("server").address, line)
        if re.search(r"\bID\d?\b", line):
            line = re.sub(r"\bID\d?\b", id_meant(page, line, fixture), line)
        words = shlex.split(line)[1:]
        write_files(page, words, fixture)
        words += ["--workers", "0"] * (words[0] in ("sweep", "scorecard"))  # other processes would run at full size
        words += ["--seeds", "1"] * (words[0] == "scorecard")
        with monkeypatch.context() as patch:
            for module in (runner, points):
                patch.setattr(module, "prepare", made_small)
            assert main(words) == 0, f"{line}\n{capsys.readouterr().err[-600:]}"


def id_meant(page, line, fixture):
    if page in ID_IS_A_DETECTOR:
        return fixture("tiny_detector").removeprefix("run:")
    own = runs().query("experiment.str.startswith(@page)")
    return (own[own["experiment"].str.endswith(MAKERS)] if "cutaway run" in line else own)["id"].iloc[0]
