"""Scores against true slopes, statistics against SciPy; then whole runs, bad input and the targets."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from cutaway.engine import CutawayError, experiments, load, run
from cutaway.engine.methods.circuits import Circuit, edge_statistics
from cutaway.engine.methods.circuits.attribution import choose_samples
from cutaway.engine.methods.circuits.lab import training
from cutaway.engine.methods.circuits.lab.experiments import are_right, read_questions
from cutaway.engine.methods.circuits.lab.training import grpo_loss
from cutaway.engine.methods.circuits.statistics import ratio_intervals
from cutaway.engine.models.hooks import hooked
from cutaway.engine.models.language_model import LanguageModel
from tests.support.tiny import save_tiny, tiny_network, tiny_tokenizer

CONTEXTS, ANSWERS = [[5, 9, 4, 30], [7], [8, 8]], [[3], [4, 5, 6], [1, 9]]
QUICK = {"samples": 4, "only_right": False, "removals": 3, "max_tokens": 3}
TINY = dict(experiments()["circuits.train"].tiny)
FAMILIES = dict.fromkeys(["llama", "gpt2", "qwen3", "gemma2", "olmo2", "granite", "phi3"], 23) | {
    "gpt_neox": 21,
    "phi": 6,
}


def tiny(family="llama", layers=2):
    changes = {"residual_multiplier": 0.3} if family == "granite" else {}
    network = tiny_network(family, num_hidden_layers=layers, **changes).requires_grad_(False)
    return LanguageModel(network, tiny_tokenizer(), family, None)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_score_is_the_slope_of_a_true_removal(family):
    circuit = Circuit(tiny(family), CONTEXTS, ANSWERS)
    scores, _ = circuit.scores()
    assert scores.shape == (3, FAMILIES[family])
    for edge in range(scores.shape[1]):
        slope = (circuit.loss_without(edge, 0.004) - circuit.loss_without(edge, -0.004)) / 0.008
        assert scores[:, edge] == pytest.approx(slope, rel=3e-3, abs=1e-3)


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"phi"}))
def test_query_key_and_value_share_out_the_score_of_an_attention(family):
    model = tiny(family)
    split, merged = (Circuit(model, CONTEXTS, ANSWERS, split=each) for each in (True, False))
    edges = split.edges.replace({"destination": "^(query|key|value)"}, "attention", regex=True)
    sums = pd.DataFrame(split.scores()[0].T).groupby([edges["source"], edges["destination"]], sort=False).sum()
    np.testing.assert_allclose(sums.T, merged.scores()[0], atol=1e-4)
    # One token can attend to itself alone, so only its value matters.
    alone = (
        split.edges.assign(size=abs(Circuit(model, [[7]], [[4]]).scores()[0][0])).groupby("destination")["size"].max()
    )
    assert max(alone["query 1"], alone["key 1"]) < 1e-5 < alone["value 1"]


@pytest.mark.parametrize(("family", "attention"), [("llama", "self_attn"), ("gpt_neox", "attention")])
def test_sources_are_the_blocks_own_outputs(family, attention):
    model, written = tiny(family), []
    writers = [getattr(block, name) for block in model.blocks for name in (attention, "mlp")]
    with (
        hooked(writers, lambda _, __, output: written.append(output[0] if isinstance(output, tuple) else output)),
        Circuit(model, CONTEXTS, ANSWERS).stream.editing(lambda _, stream, __: stream) as source,
    ):
        model.network(torch.tensor(CONTEXTS[:1]))
    for number, output in enumerate(written, 1):
        torch.testing.assert_close(source(number), output, atol=1e-5, rtol=1e-5)


def test_scores_into_a_norm_cancel_and_ignore_the_batch():
    circuit = Circuit(model := tiny(), CONTEXTS, ANSWERS)
    scores, losses = circuit.scores()
    assert pd.DataFrame(scores.T).groupby([d for _, d in circuit.stream.edges]).sum().abs().max().max() < 1e-3
    assert Circuit(model, CONTEXTS[1:2], ANSWERS[1:2]).scores()[0][0] == pytest.approx(scores[1], abs=1e-4)
    assert losses[1] == pytest.approx(
        model.network(ids := torch.tensor([[7, 4, 5, 6]]), labels=ids).loss.item(), abs=1e-4
    )


def test_a_bfloat16_model_gives_nearly_the_same_scores():
    exact = Circuit(model := tiny(), CONTEXTS, ANSWERS).scores()[0]
    model.network.bfloat16()
    assert np.corrcoef(Circuit(model, CONTEXTS, ANSWERS).scores()[0].ravel(), exact.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("layers", [1, 12])
def test_one_pass_scores_any_number_of_edges(layers):
    model, passes = tiny(layers=layers), []
    with hooked([model.network], lambda *_: passes.append(1)):
        scores, _ = Circuit(model, CONTEXTS, ANSWERS).scores()
    assert (len(passes), scores.shape[1]) == (1, (2 * layers + 1) * (layers + 1) + 2 * layers**2)
    assert not any(module._forward_pre_hooks or module._forward_hooks for module in model.network.modules())


def test_the_statistics_match_scipy():
    scores = np.random.default_rng(0).standard_t(4, (30, 50))
    expected = {
        "intensity": np.abs(scores).mean(),
        "complexity": stats.entropy(np.histogram(np.abs(scores), 256, (0, 20))[0]),
        "kurtosis": stats.kurtosis(scores, axis=1).mean(),
        "diversity": 1 - np.corrcoef(scores)[np.triu_indices(30, 1)].mean(),
    }
    assert edge_statistics(scores, 20) == pytest.approx(expected)
    doubled = ratio_intervals(scores, 2 * scores, 40, 0)
    assert (*doubled["intensity"], *doubled["kurtosis"]) == pytest.approx((2, 2, 2, 1, 1, 1))


def test_grpo_pushes_by_the_advantage_within_each_group():
    log_probs, rewards = torch.zeros(4, 1, requires_grad=True), torch.tensor([[1.0, 0.0], [1.0, 1.0]])
    grpo_loss(log_probs, torch.full((4, 1), 0.5), torch.ones(4, 1), rewards, 0.1).backward()
    expected = (-np.array([0.5**0.5, -(0.5**0.5), 0, 0]) + 0.1 * (1 - np.exp(0.5))) / 4
    assert log_probs.grad[:, 0].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_filter_keeps_right_answers_of_like_length():
    model, lengths = tiny(), {"before": [10, 10, 10, 10, 10, 4, 40], "after": [10, 10, 10, 12, 10, 16, 40]}
    right = np.array([False, *[True] * 6])
    circuits = {name: Circuit(model, [[1]] * 7, [[9] * n for n in each]) for name, each in lengths.items()}
    rows, cut, _ = choose_samples(circuits, right, share=0.2)
    assert rows == [1, 2, 3, 4] and cut["after"].answers == [[9] * 2] * 4


def test_the_cut_is_a_share_of_the_shorter_models_mean_length():
    circuits = {name: Circuit(tiny(), [[1]] * 4, [[9] * n] * 4) for name, n in {"before": 30, "after": 21}.items()}
    assert choose_samples(circuits, share=0.5)[1]["before"].answers == [[9] * 10] * 4


def test_a_run_too_small_to_be_right_is_scored_all_the_same(monkeypatch):
    monkeypatch.setattr(training, "_MOST_TESTED", 8)
    result = run("circuits.train", **TINY | {"only_right": True})
    assert result.metrics["samples"] == 4 and "wrong answers were scored too" in result.warnings[0]


def test_an_edge_of_a_run_with_merged_attention_is_removed_from_that_graph(home):
    kept = Path(__file__).parents[2] / "compatibility" / "home" / "runs" / "kept-circuits-train"
    old = load(shutil.copytree(kept, home / "runs" / kept.name, dirs_exist_ok=True).name)
    found = run("circuits.remove", run=old, edge=9).metrics["after_estimate"]
    assert found == pytest.approx(old.arrays["grpo"][:4, 9].mean(), rel=1e-2)


def test_answers_match_as_whole_words_and_numbers(tmp_path):
    said = ["It is 5.", "15", "0.5", "5.5", "PARIS!", "Parisian"]
    assert are_right(said, ["5"] * 4 + ["Paris"] * 2).tolist() == [True, False, False, False, True, False]
    assert are_right(["It is -5", "It is -5", "- 5", "north-Paris"], ["5", "-5", "5", "Paris"]).tolist() == [0, 1, 1, 1]
    (tmp_path / "sums.csv").write_text("Question;Answer\nTwo and three?;2+3 #### 5\nNone?;\n")
    questions, notes = read_questions(str(tmp_path / "sums.csv"))
    assert questions.to_numpy().tolist() == [["Two and three?", "5"]] and "1 row" in notes[-1]


def test_lora_models_open_elsewhere_with_the_same_scores(tiny_model):
    pairs = pd.DataFrame({"prompt": [f"Order {n}?" for n in range(20)], "chosen": "Yes please", "rejected": "No"})
    trained = run("circuits.train", **TINY | QUICK, model=tiny_model, data=pairs, learning_rate=0.02)
    assert trained.metrics["dpo_intensity"] != trained.metrics["sft_intensity"]
    removed = run("circuits.remove", run=trained, arm="dpo").tables["removal"].query("share == 0.02")
    assert removed["exact"].tolist() == pytest.approx(removed["estimate"].tolist(), rel=0.2, abs=1e-3)
    prompts = trained.tables["samples"].query("model == 'sft'")[["prompt"]]
    again = run("circuits.compare", base=f"run:{trained.id}/sft", model=f"run:{trained.id}/dpo", data=prompts, **QUICK)
    assert again.metrics["after_intensity"] == pytest.approx(trained.metrics["dpo_intensity"], rel=1e-3)


def test_the_recorded_models_add():
    trained = load("circuits-train")
    result = run("circuits.compare", base="run:circuits-train/sft", model=trained, data="sums", samples=50, removals=0)
    assert result.metrics["after_accuracy"] > result.metrics["before_accuracy"] > 0.4


def test_bad_input_says_what_to_do(tiny_model, tmp_path):
    with pytest.raises(CutawayError, match=r"4 layers of width 32.*2 layers of width 32"):
        run("circuits.compare", base=tiny_model, model=save_tiny(tmp_path, num_hidden_layers=2))
    with pytest.raises(CutawayError, match="answered rightly by every model"):
        run("circuits.compare", base=tiny_model, model=tiny_model, max_tokens=1)
    with pytest.raises(CutawayError, match="could not be traced"):
        Circuit(tiny("opt"), CONTEXTS, ANSWERS)
    with pytest.raises(CutawayError, match="has 46 edges"):
        run("circuits.remove", edge=46)


def test_a_nan_loss_keeps_the_last_good_weights(monkeypatch):
    factors = iter([1, 1, np.nan])
    monkeypatch.setattr(training, "_MOST_TESTED", 8)
    monkeypatch.setattr(training, "grpo_loss", lambda *given: grpo_loss(*given) * next(factors))
    result = run("circuits.train", **TINY | {"steps": 3})
    assert "GRPO, seed 0 diverged at step 3" in result.warnings[0] and "last good weights" in result.warnings[0]
    assert all(weight.isfinite().all() for weight in result.artifact().network.parameters())


def test_a_model_too_large_is_refused_before_loading(tiny_model, tmp_path):
    config = tiny().config
    config.num_hidden_layers, config.hidden_size, config.intermediate_size = 40, 2**15, 2**20
    config.save_pretrained(tmp_path)
    with pytest.raises(CutawayError, match="of memory"):
        run("circuits.compare", base=tiny_model, model=tmp_path)


@pytest.mark.browser
def test_a_link_opens_on_its_edge(page):
    from playwright.sync_api import expect

    page.goto("/circuits")
    expect(page.get_by_text("Dotted lines are what its score predicts")).to_be_visible()
    page.goto("/circuits?removed_edge=3")
    expect(page.get_by_role("button", name="Remove this edge")).to_be_visible()


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(tiny_model):
    both = {"base": tiny_model, "model": tiny_model, "dtype": "float32"}
    cpu, cuda = (run("circuits.compare", **both, **QUICK, device=device) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda.arrays["after"], cpu.arrays["after"], atol=1e-3)
    cpu, cuda = (run("circuits.train", **TINY, model=tiny_model, device=device).metrics for device in ("cpu", "cuda"))
    assert cuda["dpo_loss"] == pytest.approx(cpu["dpo_loss"], rel=0.2)


@pytest.mark.slow
def test_every_arm_learns_and_scores_track_removal():
    metrics = run("circuits.train", seeds=3).metrics
    assert min(metrics["grpo_accuracy"], metrics["ppo_accuracy"]) >= metrics["sft_accuracy"] + 0.08
    assert metrics["dpo_accuracy"] >= metrics["sft_accuracy"] and metrics["removal_rank_correlation"] >= 0.5
