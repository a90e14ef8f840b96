"""What every experiment and every method promises. An experiment lists its exceptions in `exempt`."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, experiments, load, run
from cutaway.engine.cli.flags import parse_run_flags
from cutaway.engine.context import acting_for, enforce_limits
from cutaway.engine.inputs.table import read_table
from cutaway.engine.lab.access import limits as demo
from cutaway.engine.lab.access.sharing import share
from cutaway.engine.lab.core.references import to_reference
from cutaway.engine.lab.core.registry import methods
from cutaway.engine.lab.core.tour import caption_of
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.export.report import report
from cutaway.engine.lab.store.dependencies import references_in
from cutaway.engine.lab.store.inputs import save_input
from cutaway.engine.paths import ASSETS
from cutaway.engine.references import locate

CHECKS = {"quick", "same_seed", "empty_input"}
EVERY = [
    pytest.param(each, id=name, marks=[pytest.mark.slow] * ("quick" in each.exempt))
    for name, each in experiments().items()
]


def having(condition):
    return [param for param in EVERY if condition(param.values[0])]


def data_settings(experiment):
    return [
        name
        for name, reference in experiment.references().items()
        if reference.kind == "data" and "csv" in reference.suffixes
    ]


def assert_same(first, second):
    assert steady(first.metrics) == pytest.approx(steady(second.metrics), rel=1e-5, abs=1e-9)
    assert (list(first.tables), list(first.arrays)) == (list(second.tables), list(second.arrays))
    for name in first.tables:
        columns = list(steady(first.tables[name]))
        pd.testing.assert_frame_equal(first.tables[name][columns], second.tables[name][columns])
    for name in first.arrays:
        np.testing.assert_allclose(first.arrays[name], second.arrays[name], rtol=1e-5, atol=1e-7)


def steady(named):
    """All but timings, whose names hold "seconds"."""
    return {name: value for name, value in named.items() if "seconds" not in name}


@pytest.mark.parametrize("experiment", having(lambda each: "same_seed" not in each.exempt))
def test_the_same_seed_gives_the_same_result(experiment, tiny, home):
    first = run(experiment.name, keep=True, **tiny)
    shutil.rmtree(home / "cache" / "vectors", ignore_errors=True)
    second = run(experiment.name, fresh=True, **tiny)
    assert second.id != first.id
    assert first.metrics
    assert_same(first, second)


@pytest.mark.parametrize("experiment", EVERY)
def test_the_stored_run_loads_equal_and_draws(experiment, tiny):
    result = run(experiment.name, **tiny)
    assert_same(result, load(result.id))
    if experiment.private:
        assert run(experiment.name, **tiny).id != result.id
    else:
        assert run(experiment.name, **result.settings).id == result.id
    assert load(result.id).figure().data and all(caption_of(result))
    assert not [warning for warning in result.warnings if "not finite here" in warning]


@pytest.mark.parametrize("experiment", having(lambda each: data_settings(each) and "empty_input" not in each.exempt))
@pytest.mark.parametrize("content", ["", "text,label\n"])
def test_empty_input_is_refused_by_name_and_cause(experiment, tiny, tmp_path, content):
    (tmp_path / "empty.csv").write_text(content)
    for name in data_settings(experiment):
        with pytest.raises(CutawayError, match=r"^empty\.csv holds no rows\."):
            run(experiment.name, **tiny | {name: tmp_path / "empty.csv"})


@pytest.mark.parametrize("experiment", having(lambda each: each.rows))
def test_rows_keep_their_order_and_ids(experiment, tiny):
    rows = read_table(tiny["data"]).frame.sample(frac=1, random_state=0).reset_index(drop=True)
    rows["id"] = [f"{number:04}" for number in rows.index[::-1]]
    table = run(experiment.name, **tiny | {"data": rows}).tables[experiment.rows]
    for column in {"id", "text"} & set(rows):
        assert table[column].tolist() == rows[column].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("experiment", having(lambda each: "model" in each.references() and "quick" not in each.exempt))
def test_a_tuned_model_runs_or_the_message_says_why_not(experiment, tiny):
    try:
        assert run(experiment.name, **tiny | {"model": "run:slhf-train"}).figure().data
    except CutawayError as error:
        print(f"{experiment.name}: {error}")
        assert "Error" not in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("experiment", having(lambda each: "quick" not in each.exempt))
def test_a_demos_visitor_can_run_it_on_uploads(experiment, tiny, tiny_model):
    models = demo.Limits().models

    def as_visitors(value, kind):
        if isinstance(value, list):
            return [as_visitors(item, kind) for item in value]
        value = to_reference(value, kind)
        if isinstance(value, str) and value.startswith("run:"):
            share([(earlier := load(value.partition("/")[0])).id])
            models.extend(each for each in references_in(earlier.experiment, earlier.settings) if Path(each).is_dir())
        elif isinstance(value, str) and Path(value).is_dir():
            models.append(value)
        elif isinstance(value, str) and (value.startswith("input:") or Path(value).is_file()):
            path = locate(value)
            with acting_for("visitor"):
                return save_input(path.name, path.read_bytes())
        return value

    kinds = experiment.references()
    settings = {name: as_visitors(value, kinds[name]) if name in kinds else value for name, value in tiny.items()}
    enforce_limits(demo.Limits(models=[*models, str(tiny_model)]))
    try:
        with acting_for("visitor"):
            assert run(experiment.name, **settings).figure().data
    finally:
        enforce_limits(None)


@pytest.mark.parametrize("experiment", experiments().values(), ids=experiments())
def test_settings_have_defaults_titles_and_help(experiment):
    experiment.parse({})
    assert set(experiment.exempt) <= CHECKS
    for name, info in experiment.settings.model_fields.items():
        assert info.title and info.description, name


@pytest.mark.slow
@pytest.mark.real_model
@pytest.mark.parametrize("name", experiments())
def test_every_experiment_runs_with_no_arguments(name):
    assert run(name).figure().data


@pytest.mark.parametrize("method", methods().values(), ids=methods())
def test_a_method_ships_its_recordings_cover_and_docs(method):
    for recording in method.recordings:
        result = load(recording.id)
        assert result.recorded and result.experiment == recording.experiment
        assert result.figure().data
        assert set(result.settings) <= set(experiments()[result.experiment].settings.model_fields)
        assert sum(file.stat().st_size for file in result.folder.rglob("*") if file.is_file()) <= 1_000_000
        assert str(Path.home()) + "/" not in (result.folder / "run.json").read_text()
    assert method.cover in [recording.id for recording in method.recordings]
    assert (ASSETS / "covers" / f"{method.name}.png").is_file()
    assert (ASSETS / "explanations" / f"{method.name}.md").is_file()
    assert (Path(__file__).parents[1] / "docs" / f"{method.name}.md").is_file()
    experiments()[method.claim.experiment].parse(method.claim.settings)


@pytest.mark.parametrize("method", methods().values(), ids=methods())
def test_copied_code_holds_every_setting(method):
    for result in (load(recording.id) for recording in method.recordings):
        experiment, names = experiments()[result.experiment], {}
        flags, _ = parse_run_flags(experiment, shlex.split(as_command(result))[3:])
        call = as_python(result).split("\n\n")[1].removesuffix("print(result.metrics)")
        exec(call, {"run": lambda _, **settings: settings}, names)
        assert experiment.parse(flags) == experiment.parse(names["result"]) == experiment.parse(result.settings)


@pytest.mark.slow
@pytest.mark.parametrize("method", methods().values(), ids=methods())
def test_every_recording_makes_a_report(method):
    for recording in method.recordings:
        assert b'addFigure("run-' in report([load(recording.id)])


def imported_by(code):
    heavy = ["torch", "transformers", "diffusers", "umap", "streamlit", "pandas", "sklearn"]
    ending = f"\nimport sys; print(*[name for name in {heavy} if name in sys.modules])"
    return set(subprocess.check_output([sys.executable, "-c", code + ending], text=True).splitlines()[-1].split())


def test_listing_experiments_imports_nothing_heavy():
    assert imported_by("from cutaway.engine.cli.main import main; main(['list'])") == set()


def test_pages_and_their_figures_import_no_model_library():
    code = """
from importlib import import_module
import cutaway.app.server
from cutaway.engine import load
from cutaway.engine.lab import methods
for method in methods().values():
    import_module(f"cutaway.pages.{method.name}")
    [load(recording.id).figure() for recording in method.recordings]
"""
    assert imported_by(code) == {"streamlit", "pandas"}
