"""Five users' work from start to end, by code and by page, on tiny models.

The pages' own tests hold the steps that are not here, such as cancelling, lassos, drawing and the demo's privacy.
"""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from cutaway.engine import CutawayError, compare, export, load, run, runs, sweep
from cutaway.engine.cli.main import main
from cutaway.engine.lab.export.code import as_python
from cutaway.engine.paths import ASSETS
from tests.methods.rav.fixtures import blobs
from tests.support.browser import click_point, serving, settle

pytestmark = pytest.mark.slow
LOGGED = 5000
JOB_MS = 300_000  # a new worker imports its libraries first


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Chats with repeats, blanks, some German and a few very long."""
    usual = pd.read_csv(ASSETS / "examples" / "bakery-questions.csv")["text"].tolist()
    texts = [f"{usual[n % len(usual)]} Order {n}." for n in range(LOGGED)]
    texts[10:30], texts[30:37], texts[40:43] = texts[50:70], [""] * 7, [f"{n} rye " * 600 for n in range(3)]
    texts[100:150] = [f"Wie viel kosten {n} große Brötchen?" for n in range(50)]
    rows = ({"request_id": f"{n:05}", "messages": [{"role": "user", "content": t}]} for n, t in enumerate(texts))
    path = tmp_path_factory.mktemp("traffic") / "today.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "labelled.csv"
    pd.read_csv(ASSETS / "examples" / "bakery-prompts.csv").head(200).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, tiny_model):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    folder, base = tmp_path_factory.mktemp("adapter"), AutoModelForCausalLM.from_pretrained(tiny_model)
    get_peft_model(base, LoraConfig(target_modules=["v_proj", "lm_head"], init_lora_weights=False)).save_pretrained(
        folder, save_embedding_layers=False
    )
    return str(folder)


@pytest.fixture(scope="module")
def three_tables(tmp_path_factory):
    """In different orders, with an unmatched id, a gap, a constant and a column of text. A fourth is pure noise."""
    views, truth = blobs(120)
    folder, ids = tmp_path_factory.mktemp("tables"), [f"{n:04}" for n in range(120)]
    views.append(np.random.default_rng(1).normal(size=(120, 5)))
    tables = [pd.DataFrame(view).add_prefix("f").assign(ID=ids) for view in views]
    tables[0].loc[3, "f1"], tables[1]["batch"], tables[1]["site"] = np.nan, 1, np.where(truth, "north", "south")
    tables[2] = tables[2].drop(index=7)
    paths = [folder / f"{name}.csv" for name in ("blood", "scan", "survey", "noise")]
    for seed, (table, path) in enumerate(zip(tables, paths, strict=True)):
        table.sample(frac=1, random_state=seed).to_csv(path, index=False)
    return paths, pd.Series(truth, ids)


def start(page, key):
    page.get_by_test_id("stBaseButton-primary").first.click()
    return shown_run(page, key)


def shown_run(page, key):
    expect(page).to_have_url(re.compile(rf"\b{key}=r\w+(?!.*{key}_job)"), timeout=JOB_MS)
    settle(page)
    return load(re.search(rf"\b{key}=(r\w+)", page.url)[1])


def upload(page, files):
    page.get_by_text("Upload", exact=True).first.click()
    page.locator("input[type=file]").first.set_input_files(files)


def enter(page, role, name, value):
    page.get_by_role(role, name=name).first.fill(str(value))
    page.keyboard.press("Enter")


def downloaded(page, name):
    page.get_by_role("tab", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return io.BytesIO(download.value.path().read_bytes())


def test_the_safety_engineer_by_code(log, labelled, tiny_encoder, tiny_model, capsys):
    guard = run("t3.fit", data=log, target_fpr=0.01, encoders=[tiny_encoder])
    assert guard.metrics["fpr_low"] <= guard.metrics["fpr"] <= guard.metrics["fpr_high"] < 0.05
    detector = run("graphshield.fit", data=labelled, sample=60, model=tiny_model)
    typical, graph = (
        run("t3.scan", detector=guard, data=labelled),
        run("graphshield.scan", detector=detector, data=labelled),
    )
    assert {"auroc", "auroc_knn"} <= set(typical.metrics) and {"auroc", "auroc_length"} <= set(graph.metrics)

    worst = typical.tables["scores"].query("label == 0").nlargest(1, "score").iloc[0]
    why, edited = (run("t3.inspect", detector=guard, prompt=text) for text in (worst["text"], "Is the rye vegan?"))
    assert why.metrics["score"] == pytest.approx(worst["score"], abs=1e-3) != edited.metrics["score"]
    assert len(why.tables["neighbours"])

    capsys.readouterr()
    assert main(["run", "t3.scan", "--detector", f"run:{guard.id}", "--data", str(log), "--json"]) == 0
    scores = load(json.loads(capsys.readouterr().out)["id"]).tables["scores"]
    assert scores["request_id"].tolist() == [f"{n:05}" for n in range(LOGGED)]


@pytest.mark.browser
def test_the_safety_engineer_by_page(page, log, labelled, tiny_guard):
    page.goto(f"/t3?view=Fit&fit={tiny_guard.removeprefix('run:')}")
    upload(page, log)
    expect(page.get_by_text("5,000 rows, 7 empty, 20 repeated, 3 very long")).to_contain_text("text from “messages”")
    enter(page, "spinbutton", "False alarms allowed", 0.01)
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("Asked for 1.0% false alarms")).to_contain_text("held-out safe prompts", timeout=JOB_MS)
    guard = shown_run(page, "fit")

    page.get_by_role("button", name="Scan with it").click()
    expect(page.get_by_text("Move the threshold")).to_be_visible()
    upload(page, labelled)
    expect(page.get_by_text("200 rows")).to_be_visible()
    scan = start(page, "scan")
    counts, made = page.get_by_text("A threshold of").inner_text(), len(runs())
    page.get_by_role("slider", name="False alarms allowed").press("End")
    expect(page.get_by_text("A threshold of")).not_to_have_text(counts)
    assert len(runs()) == made
    assert pd.read_csv(downloaded(page, "scores.csv"))["text"].tolist() == pd.read_csv(labelled)["text"].tolist()
    mistakes, first_row = page.locator(".st-key-scanned").get_by_test_id("stDataFrame"), {"x": 300, "y": 52}
    mistakes.hover(position=first_row)
    settle(page)  # the grid takes no click until it has scrolled into view and drawn
    mistakes.click(position=first_row, delay=100)
    prompt = shown_run(page, "prompt").settings["prompt"]
    assert prompt in scan.tables["scores"]["text"].tolist() and guard.id in page.url and prompt[:12] not in page.url
    page.get_by_text("Compare", exact=True).click()
    page.get_by_role("textbox", name="Prompt").nth(1).fill("Is the rye vegan?")
    page.get_by_test_id("stBaseButton-primary").nth(1).click()
    assert shown_run(page, "other").settings["detector"] == f"run:{guard.id}"

    page.goto("/graphshield?view=Fit")
    upload(page, log)
    expect(page.get_by_text(re.compile(r"It will take about \d+ min"))).to_be_visible()
    enter(page, "spinbutton", "Rows to use", 60)
    expect(page.get_by_text("It will take about a minute or less")).to_be_visible()


def test_the_interpretability_researcher_by_code(tiny_model, adapter, tiny_profile, tiny_stranger, capsys):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from tests.methods.ellipse.models import logprobs_of
    from tests.support.tiny import tiny_network

    assert main(["doctor", "--model", adapter]) == 0
    assert re.search("LlamaForCausalLM.* about .*SteerMoE needs a mixture", capsys.readouterr().out)
    with pytest.raises(CutawayError, match="a dense model has none"):
        run("steermoe.detect", model=adapter)

    small = {"samples": 4, "only_right": False, "removals": 3, "base": tiny_model}
    same, tuned = (run("circuits.compare", model=each, **small) for each in (tiny_model, adapter))
    assert same.metrics["largest_difference"] == 0 < tuned.metrics["largest_difference"]
    cleared = run("steermoe.generate", profile=tiny_profile, activate=[], deactivate=[], max_new_tokens=8)
    assert cleared.tables["replies"]["reply"].nunique() == 1

    outputs = np.concatenate([logprobs_of(tiny_network(seed=seed), 1) for seed in (0, 2)])
    named = run("ellipse.identify", logprobs=outputs, candidates=[tiny_model, adapter])
    assert named.tables["verdicts"]["model"].tolist() == [tiny_model, "none"] and len(named.tables["checks"]) == 4

    traced = run("graphshield.inspect", model=tiny_model, prompt="Is the rye vegan?")
    assert "".join(traced.tables["tokens"]["token"]).startswith("<|im_start|>system")
    held = {"model": AutoModelForCausalLM.from_pretrained(tiny_model), "own": AutoTokenizer.from_pretrained(tiny_model)}
    exec(as_python(traced).replace(f"model={tiny_model!r}", "model=model, tokenizer=own"), held)
    assert held["result"].id != traced.id
    pd.testing.assert_frame_equal(held["result"].tables["nodes"], traced.tables["nodes"], atol=1e-5)


@pytest.mark.browser
def test_the_interpretability_researcher_by_page(page, adapter, tiny_moe, few_pairs):
    page.goto("/steermoe?view=Detect")
    enter(page, "textbox", "Model", adapter)
    expect(page.get_by_text(re.compile("An adapter on .*LlamaForCausalLM.*of memory.*SteerMoE needs"))).to_be_visible()
    page.get_by_test_id("stBaseButton-primary").click()
    expect(page.get_by_text("a dense model has none")).to_be_visible()
    enter(page, "textbox", "Model", tiny_moe)
    upload(page, few_pairs)
    expect(page.get_by_text("9 pairs, read as replies")).to_be_visible()
    assert start(page, "detection").settings["model"] == tiny_moe

    page.goto("/graphshield")
    page.get_by_text("More", exact=True).click()
    enter(page, "textbox", "Model", adapter)
    page.get_by_role("textbox", name="Prompt").fill("Is the rye vegan?")
    traced = start(page, "prompt")
    assert traced.settings["model"] == adapter and "Is the rye vegan?" in "".join(traced.tables["tokens"]["token"])
    click_point(page, page.locator(".js-plotly-plot").first.locator(".point").nth(3))
    expect(page.get_by_text(re.compile("at this token"))).to_be_visible()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Save as SVG").first.click()
    assert saved.value.path().read_bytes().startswith(b"<svg")


def test_the_diffusion_researcher_by_code(tmp_path):
    import torch

    from cutaway.engine.methods.glass import Sampler
    from tests.methods.glass.tiny_pipelines import build

    points = np.random.default_rng(0).normal([3, -1], 0.2, (200, 2))
    np.savetxt(tmp_path / "points.txt", points)
    trained = run("glass.train", data=tmp_path / "points.txt", training_steps=300, hidden=32)
    assert trained.tables["loss"]["loss"].iloc[-1] < trained.tables["loss"]["loss"].iloc[0]
    drawn = run("glass.sample", model=trained, data=tmp_path / "points.txt", samples=200)
    folder = export(drawn, tmp_path / "drawn")
    assert np.load(folder / "samples.npy").mean(0) == pytest.approx([3, -1], abs=0.1)

    grid = {"steps": [2, 4], "inner_steps": [1, 4], "rho": [0.0, 0.4], "seed": range(5)}
    swept = sweep("glass.sample", grid, samples=100, workers=0)
    assert len(swept.tables["points"]) == 40 and {"error", "model_calls", "error_floor"} <= set(swept.tables["points"])

    build("ddpm")[0].save_pretrained(tmp_path / "pipeline")
    steered = run("glass.steer", model=tmp_path / "pipeline", steps=2, inner_steps=2, particles=2)
    assert "predicts the noise (ε)" in steered.details["pipeline"] and "reward_best_of_n" in steered.metrics

    def denoise(x, t):
        return t * x / (t**2 + (1 - t) ** 2)

    noise = torch.randn(2000, 2, generator=torch.Generator().manual_seed(0))
    assert float(Sampler("glass", steps=5, inner_steps=10).sample(denoise, noise).std()) == pytest.approx(1, abs=0.08)


@pytest.mark.browser
def test_the_diffusion_researcher_by_page(page, tmp_path):
    np.savetxt(tmp_path / "points.txt", np.random.default_rng(0).normal([3, -1], 0.2, (200, 2)))
    page.goto("/glass?view=Train")
    upload(page, tmp_path / "points.txt")
    enter(page, "spinbutton", "Training steps", 300)
    expect(page).to_have_url(re.compile("training_steps=300"))
    start(page, "train")
    page.get_by_role("button", name="Sample with this network").click()
    shown_run(page, "paths")
    assert np.load(downloaded(page, "samples.npy")).mean(0) == pytest.approx([3, -1], abs=0.15)
    page.get_by_role("radio", name="Error by calls").click()
    expect(page.get_by_text("Bands: 95% over 5 seeds")).to_contain_text("is the floor")


def test_the_data_scientist_by_code(three_tables):
    from sklearn.metrics import adjusted_rand_score

    paths, truth = three_tables
    first = run("rav.cluster", data=paths[:3], epochs=10)
    assigned = first.tables["assignments"].set_index("ID")["cluster"]
    assert first.metrics["clusters"] == 3 and adjusted_rand_score(truth, assigned[truth.index]) > 0.9
    assert "survey lacks 1 id" in " ".join(first.warnings)
    noisy = run("rav.cluster", data=paths, clusters=3, epochs=10, repeats=2)
    views = noisy.tables["views"].set_index("view")
    assert views["weight_neighbours"].idxmin() == "noise" and "kmeans" in set(noisy.tables["comparison"]["method"])
    again = run("rav.cluster", **load(first.id).settings | {"seed": 1})
    assert first.id in set(runs("blood.csv")["id"]) and "seed" in compare(first, again).to_string()


@pytest.mark.browser
def test_the_data_scientist_by_page(page, three_tables):
    paths, truth = three_tables
    page.goto("/rav?run.epochs=10")
    upload(page, paths)
    preview = page.get_by_text("120 rows, without labels")
    for words in ("survey lacks 1 id", "read as categories: site", "column's mean", "Constant columns"):
        expect(preview).to_contain_text(words)
    enter(page, "spinbutton", "Clusters", "")
    result = start(page, "run")
    expect(page.get_by_text("RAV puts 120 rows into 3 clusters")).to_contain_text("modularity")
    assert "cluster_counts" in result.tables
    assert set(pd.read_csv(downloaded(page, "assignments.csv"), dtype=str)["ID"]) == set(truth.index)
    page.goto("/history")
    enter(page, "textbox", "Search", "noise.csv")
    expect(page.get_by_text(re.compile(r"\d runs?, .*Tick one"))).to_be_visible()


@pytest.mark.browser
@pytest.mark.parametrize("name", ["graphshield", "steermoe", "ellipse", "glass", "rav", "t3"])
def test_the_lecturer_projects_a_recorded_run_offline(name, browser, offline_demo):
    with browser.new_context(base_url=offline_demo, viewport={"width": 1280, "height": 720}) as context:
        page = context.new_page()
        page.goto(f"/{name}")
        settle(page)
        expect(page.get_by_text("Recorded run").first).to_be_attached()
        for part in (page.locator("h3").first, page.locator(".js-plotly-plot").first):
            box = part.bounding_box()
            assert box["y"] + box["height"] <= 720
        page.set_viewport_size({"width": 390, "height": 800})
        page.wait_for_function("document.querySelector('.js-plotly-plot').clientWidth <= 390")
        assert page.evaluate("document.querySelector('[data-testid=stMain]').scrollWidth") <= 390


@pytest.fixture(scope="module")
def offline_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with serving(folder, "--demo", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(folder / "no-models")) as address:
        yield address
