"""The experiments on 2-D points, as a user calls them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from cutaway.engine import CutawayError, experiments, judge, repeat, run, runs
from cutaway.engine.cli.flags import parse_run_flags
from cutaway.engine.lab import caption_of
from cutaway.engine.methods.glass.lab import image_figures
from cutaway.engine.methods.glass.lab.data import merge_points, read_points, wide_mixture

CLOUD = np.random.default_rng(0).normal([5e6, -0.02], [3.0, 0.001], (300, 2))
ON_CLOUD = {"data": CLOUD, "steps": 4, "inner_steps": 15, "samples": 1500}
PAIRS = [[1.5, 2.0], [-3.25, 4.0], [0.0, 1.0]]


@pytest.fixture(scope="module")
def compared():
    return run("glass.sample", **ON_CLOUD)


@pytest.mark.parametrize("sampler", ["glass", "ode", "sde", "ancestral"])
def test_samples_come_in_the_datas_own_units(sampler, compared):
    result = compared if sampler == "glass" else run("glass.sample", **ON_CLOUD, sampler=sampler, baselines=False)
    samples = result.arrays["samples"]
    assert samples.shape == (1500, 2)
    assert (np.abs(samples.mean(0) - CLOUD.mean(0)) < 0.1 * CLOUD.std(0)).all()
    np.testing.assert_allclose(samples.std(0), CLOUD.std(0), rtol=0.12)
    assert compared.tables["comparison"]["model_calls"].tolist() == [60] * 5
    np.testing.assert_array_equal(result.arrays[f"paths_{sampler}"][-1], samples[:300])
    np.testing.assert_array_equal(result.arrays[f"paths_{sampler}"][0], compared.arrays["paths_ode"][0])
    assert len(result.arrays[f"times_{sampler}"]) == len(result.arrays[f"paths_{sampler}"])


def test_the_baselines_do_not_change_the_samples():
    alone, beside = (run("glass.sample", sampler="sde", samples=20, baselines=shown) for shown in (False, True))
    np.testing.assert_array_equal(alone.arrays["samples"], beside.arrays["samples"])
    assert alone.figure().data


@pytest.mark.parametrize("state", [{}, {"time": 0.8, "point": (1.5, 0.1)}])
def test_glass_halves_the_posterior_error_of_both_sdes_at_8_calls(state):
    metrics = run("glass.posterior", **state).metrics
    assert metrics["model_calls"] == 8
    assert metrics["error"] < min(metrics["error_sde"], metrics["error_ancestral"]) / 2
    assert metrics["value"] == pytest.approx(metrics["value_exact"], abs=0.1)


def test_the_papers_claim_holds_on_the_ring():
    assert judge("glass", samples=100).verdict == "holds"


def test_a_region_and_a_function_steer_in_the_datas_units():
    corners = 5e6 + np.array([[5.0, 0], [20, 0], [20, 0], [5, 0]])
    corners[:, 1] = [-0.03, -0.03, -0.01, -0.01]
    region = run("glass.steer", data=CLOUD, region=corners, width=0.3, samples=40)
    function = run("glass.steer", data=CLOUD, reward=lambda z: 3000 * z[:, 1].numpy(), samples=40)
    assert (region.arrays["samples"][:, 0] > 5e6 + 5).mean() > 0.8
    assert function.metrics["reward"] == pytest.approx(3000 * function.arrays["samples"][:, 1].mean(), rel=1e-4)
    assert function.metrics["gain"] > 0
    assert region.figure().data and image_figures.family_tree(region, "glass").data


def normal_law(x, t):
    return t * x / (t**2 + (1 - t) ** 2)


def test_best_of_n_gets_the_best_split_of_the_same_calls():
    own = {"model": wide_mixture(torch.device("cpu")), "shape": [16], "reward": lambda z: z[:, 0], "samples": 150}
    best, same = (run("glass.steer", steps=5, inner_steps=4, best_split=it, **own).metrics for it in (True, False))
    assert best["model_calls_best_of_n"] <= same["model_calls_best_of_n"] == 160
    assert best["particles_best_of_n"] > same["particles_best_of_n"] == 8
    assert best["reward_best_of_n"] > same["reward_best_of_n"] + 0.15 and best["reward"] == same["reward"]
    assert best["gain"] == pytest.approx(best["reward"] - best["reward_best_of_n"], abs=1e-5)


def test_the_curve_counts_its_calls_and_chooses_its_splits_on_other_seeds():
    calls, own = [], {"shape": [3], "reward": lambda z: z[:, 0], "budgets": [32], "samples": 300, "trials": 300}
    result = run("glass.curve", model=lambda x, t: calls.append(len(x)) or normal_law(x, t), splits=2, **own)
    curve, trials = (result.tables[name].set_index("sampler") for name in ("curve", "trials"))
    assert (curve["model_calls"] == 32).all() and sum(calls) == 2 + 32 * 300 * (5 + 10)
    for name, row in curve.iterrows():
        best = trials.loc[name].nlargest(1, "reward").iloc[0]
        assert (best["particles"], best["steps"]) == (row["particles"], row["steps"])
        assert 0 < abs(best["reward"] - row["reward"]) < 0.2
    # DDIM scales a normal law by the cosine of each step's angle, and the largest of 8 normal draws averages 1.4236.
    angles = np.diff(np.arctan2(np.linspace(0, 1, 5), np.linspace(1, 0, 5)))
    assert curve["reward"]["best_of_n"] == pytest.approx(1.4236 * np.cos(angles).prod(), abs=0.08)


@pytest.mark.parametrize("shape", [(1,), (2, 3), (1, 4, 4)])
def test_a_function_gets_the_comparison_the_figure_and_the_history(shape):
    own, reward = {"model": normal_law, "shape": shape}, lambda z: 5 * z.flatten(1)[:, 0]
    drawn = run("glass.sample", samples=200, steps=2, **own)
    assert drawn.arrays["samples"].shape == (200, *shape) and drawn.arrays["samples"].std() == pytest.approx(1, abs=0.2)
    posterior = run("glass.posterior", samples=200, time=0.5, **own)
    assert len(shape) == 3 or posterior.metrics["error"] < posterior.metrics["error_ode"] / 3
    steered = run("glass.steer", reward=reward, samples=3, steps=2, best_split=False, **own)
    assert steered.metrics["reward"] == pytest.approx(float(reward(torch.tensor(steered.arrays["samples"])).mean()))
    for result in (drawn, posterior, steered):
        assert result.figure().data and all(caption_of(result)) and result.id in set(runs()["id"])


def test_the_family_tree_accounts_for_the_ancestors():
    result = run("glass.steer", samples=1, beta=0.3)
    family = result.tables["family"].query("sampler == 'glass'").set_index(["transition", "particle"])
    line = set(range(8))
    for transition in range(7, 0, -1):
        line = {family["parent"][transition, particle] for particle in line}
    assert len(line) == result.metrics["ancestors"]
    np.testing.assert_allclose(family.groupby("transition")["weight"].sum(), 1, rtol=1e-5)
    assert "weights collapsed" in run("glass.steer", samples=5, beta=1000).warnings[0]


def test_futures_start_on_the_path_and_follow_the_exact_transition():
    paths = run("glass.sample", data=CLOUD, samples=10, steps=4)
    result = run("glass.futures", run=paths, sampler="sde", path=3, step=1, rho=-0.5)
    assert result.details["times"] == [0.25, 0.5]
    assert (np.abs(result.details["point"] - paths.arrays["paths_sde"][10, 3]) < 1e-4 * CLOUD.std(0)).all()
    assert result.metrics["error"] < 0.04 < result.metrics["error_ode"]
    assert np.ptp(result.arrays["draws_ode"], axis=0) == pytest.approx(0, abs=1e-4)
    assert paths.figure(futures=result).data
    with pytest.raises(CutawayError, match="10 paths of 4 transitions"):
        run("glass.futures", run=paths, step=4)


def test_a_trained_network_learns_and_samples():
    trained = run("glass.train", data="ring", training_steps=400, hidden=32)
    errors = trained.tables["snapshots"]["error"]
    assert errors.iloc[-1] < errors.iloc[0] / 2
    sampled = run("glass.sample", model=trained, samples=500, data="moons")
    assert np.median(np.linalg.norm(sampled.arrays["samples"], axis=1)) == pytest.approx(2, abs=0.2)
    assert "trained on ring" in sampled.warnings[0]
    assert run("glass.futures", run=sampled).metrics["error"] < 0.2


def test_the_study_counts_calls_and_errors_fall_with_them():
    result = run("glass.study", inner_steps=(1, 8), samples=1000, repeats=2)
    for task, few, many in (("sample", 5, 40), ("posterior", 1, 8), ("transition", 1, 8), ("value", 1, 8)):
        assert result.metrics[f"{task}_glass_{many}"] < result.metrics[f"{task}_glass_{few}"] * 0.7
        assert result.figure(task=task).data
    assert result.metrics["value_glass_1"] == pytest.approx(result.metrics["value_denoised"], rel=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,2\n-3.25,4\n0,1\n",
        "1.5,2\n-3.25,4\n0,1\n",
        "My points\n\nY;X\n2;1,5\n4;-3,25\n\n1;0\n",
        ",a,b,label,note\n0,1.5,2,1,p\n1,-3.25,4,0,q\n2,,7,0,r\n3,0,1,1,s\n",
    ],
)
def test_points_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "points.csv").write_text(text)
    assert read_points(tmp_path / "points.csv").values.tolist() == PAIRS


@pytest.mark.parametrize("gap", [" ", "\t", "   "])
def test_points_are_read_from_numpys_text_files(gap, tmp_path):
    np.savetxt(tmp_path / "points.txt", PAIRS, delimiter=gap)
    assert read_points(tmp_path / "points.txt").values.tolist() == PAIRS


def test_two_of_several_columns_can_be_chosen():
    table = pd.DataFrame(PAIRS, columns=["a", "<b>"]).assign(c=7.0)
    result = run("glass.sample", data=table, columns=["C", "<b>"], samples=50)
    assert result.arrays["samples"][:, 0].mean() == pytest.approx(7, abs=0.1)
    assert result.figure().layout.yaxis.title.text == "&lt;b&gt;"


def test_the_command_takes_a_place_and_a_pair_of_columns():
    words = ["--point", "-1", "0.5", "--columns", "a,b", "--reward", "point"]
    posterior = experiments()["glass.posterior"]
    parsed = posterior.parse(parse_run_flags(posterior, words)[0])
    assert (parsed.point, parsed.columns) == ((-1, 0.5), ("a", "b"))


def test_merging_keeps_the_mean_and_the_variance():
    values = np.random.default_rng(0).standard_t(3, (5000, 2))
    centres, counts, lost = merge_points(values, 100)
    assert 80 < len(centres) <= 100
    np.testing.assert_allclose(np.average(centres, 0, counts), values.mean(0))
    assert np.average(centres**2, 0, counts).mean() + lost == pytest.approx((values**2).mean())


@pytest.mark.parametrize(
    ("experiment", "settings", "message"),
    [
        ("sample", {"rho": -1.2}, "rho cannot be -1.2"),
        ("sample", {"steps": 0}, "steps cannot be 0"),
        ("posterior", {"inner_steps": 0}, "inner_steps cannot be 0"),
        ("sample", {"data": np.zeros((5, 3))}, "must be 2-D"),
        ("sample", {"data": np.zeros(5)}, "must be 2-D"),
        ("sample", {"data": pd.DataFrame({"x": [1, 2], "y": [1, 2], "z": [3, 4]})}, "3 numeric columns"),
        ("sample", {"data": ["some", "words"]}, "0 numeric columns"),
        ("sample", {"data": np.array([[1, np.inf], [0, 1]])}, "Row 1 .* 'inf'"),
        ("sample", {"data": pd.DataFrame({"x": ["1", "2", "oops"], "y": [1, 2, 3]})}, "Row 3 .* 'oops'"),
        ("sample", {"data": np.ones((5, 2))}, "one distinct point"),
        ("sample", {"prompt": "a boat"}, "needs a text-to-image model"),
        ("sample", {"model": "run:graphshield-fit"}, "not a network saved by glass.train"),
        ("posterior", {"point": (1e9, 0)}, "Check its units"),
        ("steer", {"reward": lambda z: z[:, 0] * np.nan}, "returned NaN"),
        ("steer", {"reward": "color"}, "Did you mean 'colour'"),
        ("steer", {"reward": "colour"}, "need an image model"),
        ("steer", {"reward": "region"}, "needs a region"),
        ("steer", {"region": np.eye(2)}, "3 to 500 corners"),
        ("steer", {"samples": 100_000}, "the limit is 200,000"),
        ("sample", {"model": normal_law}, "shape of one sample"),
        ("sample", {"model": lambda x, t: x @ torch.eye(3), "shape": [2]}, r"failed on x of shape \(2, 2\)"),
        ("steer", {"model": normal_law, "shape": [4]}, "pass a function"),
        ("study", {"model": "google/ddpm-cifar10-32"}, "needs 2-D points"),
    ],
)
def test_bad_input_is_explained(experiment, settings, message):
    with pytest.raises(CutawayError, match=message):
        run(f"glass.{experiment}", **settings)


@pytest.mark.parametrize("experiment", ["sample", "posterior", "steer"])
@pytest.mark.parametrize(
    "edge", [{"rho": 1}, {"rho": -1, "steps": 70, "inner_steps": 6}, {"steps": 1, "inner_steps": 1}]
)
def test_the_ends_of_each_range_give_finite_samples(experiment, edge):
    result = run(f"glass.{experiment}", samples=1, baselines=False, ddpm_rho=False, **edge)
    assert all(np.isfinite(array).all() for array in result.arrays.values())
    assert result.figure().data


def test_the_docs_snippet_for_ones_own_denoiser_runs():
    manual = (Path(__file__).parents[3] / "docs" / "glass.md").read_text(encoding="utf-8")
    names = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "def denoise" in code), names)
    assert float(names["samples"].std()) == pytest.approx(1, abs=0.1)
    assert float(names["search"].best[:, 0].mean()) > 1


@pytest.mark.gpu
def test_cuda_gives_the_cpus_points():
    cpu, cuda = (run("glass.sample", data="moons", device=device).arrays["samples"] for device in ("cpu", "cuda"))
    assert np.median(np.abs(cpu - cuda)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("data", ["ring", "moons", "spiral", "checkerboard"])
def test_steering_beats_best_of_n_over_seeds(data):
    assert repeat("glass.steer", data=data, samples=100, best_split=False)["low"]["gain"] > 0
