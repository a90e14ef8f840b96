"""The real release: what it holds, what it refuses, and the ledger."""

import errno
import json
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from cutaway.engine import CutawayError, export, run
from cutaway.engine.cli.main import main
from cutaway.engine.context import acting_for
from cutaway.engine.lab import locate, private_inputs, remove_expired, save_input
from cutaway.engine.lab.core.registry import find_experiment
from cutaway.engine.lab.core.runner import find_stored
from cutaway.engine.lab.export.code import as_command, as_python
from cutaway.engine.lab.store.leases import leasing
from cutaway.engine.methods.dp import SPACES, Guarantee, Ledger
from cutaway.engine.methods.dp.lab.data import read_data
from cutaway.engine.methods.dp.lab.settings import ExploreSettings

pytestmark = pytest.mark.usefixtures("empty_home")


def covariances(rows=200, seed=0):
    samples = np.random.default_rng(seed).normal(size=(rows, 30, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 0.8]]
    return samples.mT @ samples / 30


def changed(row, value):
    data = covariances(8)
    data[row] = value
    return data


def test_a_release_is_never_reused_and_ignores_every_seed():
    values = []
    for _ in range(2):
        np.random.seed(0)
        values.append(run("dp.mean", data=covariances()).arrays["private_mean"])
    assert np.abs(values[0] - values[1]).min() > 0
    declared = find_experiment("dp.mean")
    run("dp.mean")
    assert find_stored(declared, declared.parse({}), keep=True) is None
    with pytest.raises(CutawayError, match="no setting 'seed'"):
        run("dp.mean", seed=0)


def test_only_the_private_value_depends_on_the_data(tmp_path, empty_home):
    np.save(tmp_path / "patients.npy", covariances())
    np.save(tmp_path / "atlas.npy", 1.1 * np.eye(3))
    other = covariances(seed=1)
    other[:9] *= 1e4  # clipped, which must not show
    first = run("dp.mean", data=tmp_path / "patients.npy", centre=tmp_path / "atlas.npy", radius=3)
    assert not (empty_home / "inputs").exists()
    second = run("dp.mean", data=other, centre=1.1 * np.eye(3), radius=3)
    assert [np.load(file).shape for file in empty_home.glob("inputs/*/*")] == [(3, 3)]  # the public centre alone

    records = [
        json.loads((each.folder / "run.json").read_text()) | {"id": "", "created": ""} for each in (first, second)
    ]
    assert records[0] == records[1]
    assert records[0]["key"] is None and set(first.provenance) == {"device", "versions"}
    written = list(export(first, tmp_path / "out").iterdir())
    assert {path.stem for path in written} == {"run", "private_mean", "centre", "footpoint", "figure"}
    texts = [path.read_bytes() for path in [*written, *first.folder.iterdir()]]
    texts.append(export([first, second], tmp_path / "report.html").read_bytes())
    with ZipFile(export([first, second], tmp_path / "bundle.zip")) as bundle:
        assert {Path(name).name for name in bundle.namelist()} == {"bundle.json", "run.json", "arrays.safetensors"}
        texts += map(bundle.read, bundle.namelist())
    texts += [code(each).encode() for code in (as_python, as_command) for each in (first, second)]
    for secret in ("patients", "atlas.npy", tmp_path.name, next(empty_home.glob("inputs/*")).name):
        assert not any(secret.encode() in text for text in texts), secret
    with pytest.raises(CutawayError, match="does not record its files"):
        run("dp.mean", **first.settings)


def test_the_command_prints_nothing_of_the_data(tmp_path, capsys):
    np.save(tmp_path / "patients.npy", covariances())
    assert main(["run", "dp.mean", "--data", str(tmp_path / "patients.npy"), "--mu", "0.5", "--json"]) == 0
    printed = capsys.readouterr().out
    assert "patients" not in printed and json.loads(printed)["settings"]["epsilon"] is None
    assert json.loads(printed)["metrics"]["noise_scale"] == pytest.approx(2 * 1.5 / 200 / 0.5, rel=1e-5)


@pytest.mark.parametrize("metric", ["log-euclidean", "affine-invariant", "log-cholesky"])
def test_with_little_noise_the_release_is_the_mean_from_any_centre(metric):
    diagonals = np.exp(np.random.default_rng(0).normal(3, 0.2, (2000, 2)))
    data, public = diagonals[:, None] * np.eye(2), np.array([[18, 1], [1, 22.0]])
    for settings in ({"scale": 20}, {"centre": public}, {"scale": 20, "footpoint": public}):
        value = run("dp.mean", data=data, metric=metric, epsilon=1000, **settings).arrays["private_mean"]
        np.testing.assert_allclose(value, np.diag(np.exp(np.log(diagonals).mean(0))), atol=0.01)
    assert "edge of the public ball" in run("dp.mean", data=data, metric=metric).warnings[0]


def test_every_form_of_the_data_gives_the_same_mean(tmp_path):
    from scipy.io import savemat

    data = covariances(20)
    table = pd.DataFrame(data.reshape(20, 9))
    table.to_csv(tmp_path / "flat.csv", sep=";", decimal=",")
    savemat(tmp_path / "stack.mat", {"C": np.moveaxis(data, 0, 2)})
    forms = (data, table, data.astype(np.float32), tmp_path / "flat.csv", tmp_path / "stack.mat")
    means = [run("dp.explore", data=form, releases=20, chain_steps=0).arrays["true_mean"] for form in forms]
    np.testing.assert_allclose(means, [means[0]] * 5, atol=1e-5)


def test_triangles_give_the_whole_matrices():
    def offsets(data, **settings):
        return read_data(ExploreSettings(data=data, **settings)).offsets

    data, large = covariances(20), covariances(20)[:, :1, :1] * np.eye(8) + 0.1
    upper, lower = data[:, *np.triu_indices(3)], data[:, *np.tril_indices(3)]
    tensors = pd.DataFrame(upper, columns=["Dxx", "Dxy", "Dxz", "Dyy", "Dyz", "Dzz"])[
        ["Dxx", "Dyy", "Dzz", "Dxy", "Dxz", "Dyz"]
    ]
    numbered = pd.DataFrame(lower, columns=[f"c_{i}_{j}" for i, j in zip(*np.tril_indices(3), strict=True)])
    for read in (offsets(upper), offsets(lower, triangle="lower"), offsets(tensors), offsets(numbered)):
        np.testing.assert_allclose(read, offsets(data))
    np.testing.assert_allclose(offsets(upper, centre=upper[0]), offsets(data, centre=data[0]))
    np.testing.assert_allclose(offsets(large[:, *np.triu_indices(8)], triangle="upper"), offsets(large))
    with pytest.raises(CutawayError, match="set triangle"):  # 36 columns are also a whole 6×6 matrix
        offsets(large[:, *np.triu_indices(8)])


def test_a_release_from_a_table_names_none_of_its_columns(tmp_path):
    table = pd.DataFrame(covariances(20)[:, *np.triu_indices(3)]).add_prefix("secret_").assign(secret_key=range(20))
    table.to_csv(tmp_path / "secret.csv", index=False)
    result = run("dp.mean", data=tmp_path / "secret.csv", roles="id=secret_key")
    assert result.arrays["private_mean"].shape == (3, 3) and "secret" not in (result.folder / "run.json").read_text()


def test_hyperbolic_points_come_back_in_their_own_coordinates():
    ends = np.repeat([0.2, 1.0], 500)  # distances along one axis, whose mean is 0.6
    ball, sheet = np.outer(np.tanh(ends / 2), [1, 0]), np.stack([np.cosh(ends), np.sinh(ends), 0 * ends], 1)
    for data, coordinates, mean in ((ball, "poincare", [np.tanh(0.3), 0]), (sheet, "hyperboloid", [1.1855, 0.6367, 0])):
        result = run("dp.mean", data=data, metric="hyperbolic", coordinates=coordinates, epsilon=1000)
        np.testing.assert_allclose(result.arrays["private_mean"], mean, atol=1e-3)
        assert result.figure().data


@pytest.mark.parametrize("metric", SPACES)
def test_a_release_is_a_valid_point_whatever_the_noise(metric):
    is_ball = metric == "hyperbolic"
    data, footpoint = (
        (np.eye(5, 3) / 2, [0.3, 0, 0]) if is_ball else (changed(0, np.diag([1e9, 1, 1e-4])), covariances()[0])
    )
    radius = 10 if SPACES[metric].kappa else 1000
    for settings in ({}, {"footpoint": footpoint}, {"radius": radius}, {"radius": radius, "footpoint": footpoint}):
        result = run("dp.mean", data=data, metric=metric, epsilon=0.001, **settings)
        value = result.arrays["private_mean"]
        assert value @ value < 1 if is_ball else np.linalg.eigvalsh(value)[0] > 0 and (value == value.T).all()
        assert "says little" in result.warnings[0]


def test_a_person_with_several_rows_gets_more_noise():
    assert run("dp.mean", rows_per_person=5).metrics["sensitivity"] == pytest.approx(5 * 2 * 1.5 / 100)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": changed(5, np.diag([1, -1, 1]))}, r"Row 6 of the data \(index 5\) is not positive definite"),
        ({"data": changed(2, np.ones((3, 3)))}, "Row 3 .* not positive definite"),
        ({"data": changed(1, np.tri(3))}, "Row 2 .* not symmetric"),
        ({"data": changed(0, np.nan)}, "Row 1 .* missing"),
        ({"data": covariances(1)}, "too few rows"),
        ({"data": np.empty((0, 3, 3))}, "too few rows"),
        ({"data": np.ones((5, 2, 3))}, r"\(5, 2, 3\)"),
        ({"data": [np.eye(2), np.eye(3)]}, "rows of one shape"),
        ({"data": np.ones((5, 2)), "metric": "hyperbolic"}, "Row 1 .* outside the open unit ball.* 4 more rows"),
        ({"data": covariances(), "centre": np.eye(2)}, r"Give it the data's: \(3, 3\)"),
        ({"centre": -np.eye(2)}, "The centre is not positive definite"),
        ({"footpoint": 50 * np.eye(2)}, "outside the public ball"),
        ({"epsilon": 0}, "epsilon cannot be 0: .*greater than 0"),
        ({"epsilon": -1}, "epsilon cannot be -1"),
        ({"epsilon": 1, "mu": 1}, "has epsilon and mu"),
        ({"delta": 1}, "delta cannot be 1"),
        ({"metric": "hyperbolic", "radius": 40}, "at most 10"),
        ({"ledger": "two words"}, "ledger cannot be"),
    ],
)
def test_bad_input_is_refused_and_costs_nothing(settings, message):
    with pytest.raises(CutawayError, match=message):
        run("dp.mean", **settings)
    assert Ledger().read().releases == Ledger(examples=True).read().releases == []


def test_the_ledger_refuses_only_past_a_budget_that_was_set():
    for _ in range(3):
        run("dp.mean", data=covariances(), epsilon=100, ledger="open")
    assert run("dp.ledger", ledger="open").metrics["epsilon"] == 300

    run("dp.mean", epsilon=0.1, budget=0.3)
    run("dp.mean", epsilon=0.2)
    with pytest.raises(CutawayError, match=r"from ε = 0\.3 to 0\.31, past its budget of 0\.3"):
        run("dp.mean", epsilon=0.01)
    run("dp.explore", releases=20, chain_steps=0)
    assert run("dp.ledger", examples=True, lift_budget=True).metrics["releases"] == 2
    run("dp.mean", epsilon=0.01)


def test_a_release_never_raises_a_budget(tmp_path, capsys):
    np.save(file := tmp_path / "patients.npy", covariances())
    first = run("dp.mean", data=file, budget=10)
    run("dp.ledger", budget=1)
    assert main(["again", first.id, "--data", str(file)]) != 0
    assert "past its budget of 1." in " ".join(capsys.readouterr().err.split())
    assert (Ledger().read().budget, Ledger().read().epsilon) == (1, 1)
    run("dp.ledger", budget=5)
    assert "keeps its budget of 5" in run("dp.mean", data=file, budget=10).warnings[0]
    run("dp.mean", data=file, budget=4)
    assert Ledger().read().budget == 4


@pytest.mark.parametrize("example", ["synthetic", "digits"])
def test_an_example_says_what_it_is_and_has_a_ledger_of_its_own(example):
    own = run("dp.mean", data=covariances(), budget=1)
    shown = run("dp.mean", data=example, epsilon=0.25, budget=0.5)
    assert shown.details["example"] and "built-in example" in shown.warnings[0] and not own.details["example"]
    ledgers = [run("dp.ledger", examples=examples).metrics for examples in (False, True)]
    assert [(each["epsilon"], each["budget"]) for each in ledgers] == [(1, 1), (0.25, 0.5)]


@pytest.mark.parametrize("owner", ["", "visitor"])
def test_a_private_upload_is_on_the_disk_only_while_something_uses_it(owner, tmp_path, empty_home):
    np.save(tmp_path / "patients.npy", covariances())
    upload = ("patients.npy", (tmp_path / "patients.npy").read_bytes())

    def traces():
        return [path for path in empty_home.rglob("*") if path.name in (upload[0], reference.removeprefix("input:"))]

    with acting_for(owner):
        for releases in (0, 1, 2):
            with private_inputs() as save:
                reference = save(*upload)
                remove_expired()
                for _ in range(releases):
                    run("dp.mean", data=reference)
            assert not traces()

        with leasing([reference]):  # a job that outlasts its page
            with private_inputs() as save:
                save(*upload)
            run("dp.mean", data=reference)
        remove_expired()
        assert not traces()

        kept = run("dp.explore", data=save_input(*upload), releases=20, chain_steps=0)
        with private_inputs() as save:
            run("dp.mean", data=save(*upload))
        remove_expired()
        assert locate(kept.settings["data"]).read_bytes() == upload[1]


def no_space(*_arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_on_a_nearly_full_disk_nothing_is_spent(monkeypatch):
    write = Path.write_bytes  # the ledger still fits, and the run does not
    monkeypatch.setattr(
        Path, "write_bytes", lambda path, content: (write if len(content) < 900 else no_space)(path, content)
    )
    monkeypatch.setattr("cutaway.engine.lab.store.runs.write_run", lambda *_, **__: no_space())
    with pytest.raises(CutawayError, match="No space left"):
        run("dp.mean", data=covariances())
    assert Ledger().read().releases == []


def test_if_the_disk_fills_during_a_release_it_is_handed_over(monkeypatch):
    expected = run("dp.mean", data=covariances(), epsilon=1000).arrays["private_mean"]
    monkeypatch.setattr("cutaway.engine.lab.store.runs.flush", no_space)
    with pytest.raises(CutawayError, match="its budget is spent") as raised:
        run("dp.mean", data=covariances(), epsilon=1000)
    handed = json.loads(str(raised.value).partition("Copy it from here:")[2])
    np.testing.assert_allclose(handed["private_mean"], expected, atol=1e-3)
    assert Ledger().read().epsilon == 2000


def test_gaussian_releases_compose_in_squares():
    ledger, whole = Ledger(), Guarantee(1.0, 1e-5).signal
    for guarantee in (Guarantee(mu=0.6 * whole), Guarantee((0.8 * whole) ** 2, order=2), Guarantee(0.5)):
        ledger.spend(guarantee)
    assert (ledger.read().epsilon, ledger.read().delta) == pytest.approx((1.5, 1e-5))


def test_owners_have_separate_ledgers():
    Ledger().set_budget(0.5)
    with acting_for("visitor"):
        run("dp.mean", data=covariances(), epsilon=2)
        assert Ledger().read().epsilon == 2
    assert Ledger().read().epsilon == 0


@pytest.mark.parametrize("content", ["", "[]", '{"releases": [{}]}', '{"budget": "one"}'])
def test_a_damaged_ledger_stops_releases(content, empty_home):
    run("dp.mean", data=covariances())
    (empty_home / "ledger" / "default.json").write_text(content)
    with pytest.raises(CutawayError, match="damaged"):
        run("dp.mean", data=covariances())


def test_processes_that_spend_at_once_never_pass_the_budget():
    Ledger().set_budget(100)
    code = """
from contextlib import suppress
from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.dp import Guarantee, Ledger
print(flush=True); input()
for _ in range(60):
    with suppress(CutawayError):
        Ledger().spend(Guarantee(1.0)); print("spent")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as one, subprocess.Popen(one.args, **pipes) as two:
        for process in (one, two):
            process.stdout.readline()
        for process in (one, two):
            print(file=process.stdin, flush=True)
        granted = sum(process.communicate()[0].count("spent") for process in (one, two))
    assert granted == len(Ledger().read().releases) == 100
