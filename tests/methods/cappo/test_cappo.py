"""The step, the controller and the measures against oracles; then whole runs, bad input and the targets."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

from cutaway.engine import CutawayError, experiments, run
from cutaway.engine.errors import Cancelled
from cutaway.engine.methods.cappo import minimum_norm_weights, self_bleu, support_retention
from cutaway.engine.methods.cappo.lab import figures
from cutaway.engine.methods.cappo.lab.experiments import line_of_ppo
from cutaway.engine.methods.cappo.loss import CaPPOLoss, control
from cutaway.engine.methods.cappo.measures import ReferenceModel, variety
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.training import tuning
from tests.support.tiny import save_tiny, tiny_network

TINY = dict(experiments()["cappo.train"].tiny)
PAIRS = pd.DataFrame([(f"Order {n}?", f"Yes please, {n}", f"No, {n}") for n in range(20)])
PAIRS.columns = ["prompt", "chosen", "rejected"]


@pytest.mark.parametrize("floor", [0, 0.6])
def test_no_point_of_a_fine_grid_is_shorter(floor):
    steps = np.linspace(0, 1, 201)
    grid = np.array([(a, b, 1 - a - b) for a in steps[steps >= floor] for b in steps if a + b <= 1])
    for seed in range(30):
        gradients = np.random.default_rng(seed).normal(size=(3, 1 + seed % 4))
        gram = gradients @ gradients.T
        mix = minimum_norm_weights(gram, floor)
        assert mix.min() >= 0 and mix[0] >= floor - 1e-12 and mix.sum() == pytest.approx(1)
        assert mix @ gram @ mix <= ((grid @ gram) * grid).sum(1).min() + 1e-9
        assert floor or (gram @ mix >= mix @ gram @ mix - 1e-9).all()  # it harms no objective


@pytest.mark.parametrize("floor", [0.5, 1])
def test_the_step_is_the_mix_of_unit_gradients(floor):
    logits = torch.tensor([[1.0, 0.0, -2.0, 0.5]], requires_grad=True)
    policy, reference = logits.log_softmax(-1), torch.tensor([[0.1, 0.2, 0.3, 0.4]]).log()
    own = torch.distributions.Categorical(logits=logits)
    goals = [policy[0, 0], own.entropy(), -torch.distributions.kl_divergence(own, type(own)(logits=reference))]
    units = torch.cat([torch.autograd.grad(goal.sum(), logits, retain_graph=True)[0] for goal in goals])
    units /= units.norm(dim=1, keepdim=True)
    loss = CaPPOLoss([logits], floor=floor)

    loss(goals[0], policy, reference).backward()

    mix = torch.tensor(minimum_norm_weights((units @ units.T).double().numpy(), floor)).float()
    torch.testing.assert_close(-logits.grad[0], mix @ units)


def test_the_bonus_follows_the_entropy_within_bounds():
    assert control(0.5, 1.0, 2.0, 1.5) == pytest.approx((0.52, 1.3))
    assert control(0.5, 2.0, 2.0, 1.5)[0] < 0.5
    assert (control(0.99, 0, 0, 5)[0], control(0.01, 5, 5, 0)[0]) == (1, 0)


def test_retention_counts_answers_over_the_references_quantile():
    before = np.linspace(-2, -1, 100)
    assert (support_retention(before, before), support_retention(before - 0.5, before)) == (0.95, 0.45)


def test_self_bleu_is_bleu_against_the_rest():
    def bleu(answer, others):
        product = 1
        for n in range(1, 5):
            own, *rest = (Counter(zip(*(row[k:] for k in range(n)), strict=False)) for row in (answer, *others))
            matched = sum(min(times, max(other[gram] for other in rest)) for gram, times in own.items())
            product *= (matched or 0.1 * (n > 1)) / max(own.total(), 1)
        nearest = min(sorted(map(len, others)), key=lambda length: abs(length - len(answer)))
        return product**0.25 * min(1, math.exp(1 - nearest / len(answer)))

    draw = np.random.default_rng(0)
    answers = [draw.integers(3, size=draw.integers(1, 10)).tolist() for _ in range(12)] + [[9]]
    expected = np.mean([bleu(answer, answers[:n] + answers[n + 1 :]) for n, answer in enumerate(answers)])
    assert self_bleu(answers) == pytest.approx(expected)
    same = {"distinct_answers": 0.5, "distinct_2": 0.25, "self_bleu": 1, "repetition": 0.5}
    assert variety(["ababa", "ababa"]) == pytest.approx(same)


def test_entropy_kl_and_likelihood_match_torch(tiny_model, tmp_path):
    base, model = (load_language_model(each, "cpu") for each in (tiny_model, save_tiny(tmp_path, seed=1)))
    start, prompts, answers = ReferenceModel(base, 3), ["Rye?", "Any fresh bread left?"], [[5, 6, 7], [8]]
    rows = list(zip(start.texts.contexts(prompts), answers, strict=True))
    old, new = (
        torch.distributions.Categorical(
            logits=torch.cat([each.network(torch.tensor([c + a])).logits[0, len(c) - 1 : -1] for c, a in rows])
        )
        for each in (base, model)
    )
    kl, scores = torch.distributions.kl_divergence(new, old), new.log_prob(torch.tensor([5, 6, 7, 8]))
    expected = {"entropy": new.entropy().mean().item(), "kl": kl.mean().item(), "tokens": 2}
    assert start.entropy_and_kl(model, prompts, answers) == pytest.approx(expected, abs=1e-4)
    assert start.likelihoods(model, prompts, answers) == pytest.approx(
        [scores[:3].mean().item(), scores[3].item()], abs=1e-4
    )
    enough = np.array([float(scores[:3].mean()) + 1, float(scores[3]) - 1])
    assert start.shortfall(model, prompts, answers, enough).item() == pytest.approx(0.5, abs=1e-4)


def test_the_line_gives_ppo_its_best_mix_of_runs():
    rows = [("start", None, 0.5, 0.95), ("ppo", 0.02, 1.0, 0.1), ("ppo_1", 1, 0.8, 0.7), ("ppo_2", 2, 0.9, 0.2)]
    table = pd.DataFrame([*rows, ("cappo", None, 0.9, 0.9)], columns=["policy", "kl_weight", "win_rate", "srr"])
    assert line_of_ppo(table, 0.9) == pytest.approx(0.4)
    assert line_of_ppo(table.drop(1), 0.95) is None


def test_a_lora_run_on_pairs_opens_elsewhere(tiny_model):
    more = {"model": tiny_model, "data": PAIRS, "ablations": True, "support_weights": [1], "learning_rate": 0.05}
    trained = run("cappo.train", **TINY | more, reward=lambda prompt, answer: len(answer))
    assert trained.metrics["reward_accuracy"] == 1 and len(trained.tables["policies"]) == 6
    assert not set(trained.tables["support"]["prompt"]) & set(trained.tables["wall"]["prompt"])
    assert (trained.files["cappo"] / "adapter_config.json").is_file()
    assert figures.tracked_answers(trained).frames and figures.curves(trained).data and figures.retention(trained).data
    start = f"run:{trained.id}/start"
    moved, same = (run("cappo.compare", base=start, model=each, samples=20).metrics for each in (trained, start))
    assert moved["kl"] > 0.01
    assert (same["kl"], same["srr"], same["entropy"]) == (0, same["base_srr"], same["base_entropy"])


def test_a_fitted_reward_that_never_varies_is_reported(tiny_model):
    result = run("cappo.train", **TINY, model=tiny_model, data=PAIRS)
    assert result.metrics["reward_accuracy"] == 1 and "earns the same reward" in result.warnings[-1]


def test_a_cancelled_run_goes_on_to_the_same_result():
    class Stop(Progress):
        def stage(self, name, done=None, total=None):
            if name == "Training CaPPO" and done == 4:
                raise Cancelled

    settings = TINY | {"steps": 3, "passes": 2, "seed": 7}
    with pytest.raises(Cancelled):
        run("cappo.train", progress=Stop(), **settings)
    resumed, whole = run("cappo.train", **settings), run("cappo.train", fresh=True, **settings)
    assert resumed.warnings == ["Training CaPPO went on from a checkpoint at step 4.", *whole.warnings]
    pd.testing.assert_frame_equal(resumed.tables["training"], whole.tables["training"])


def test_a_nan_loss_keeps_the_last_good_weights(monkeypatch):
    calls, gradient = iter(range(1000)), CaPPOLoss._gradient
    monkeypatch.setattr(CaPPOLoss, "_gradient", lambda *a: gradient(*a) * (math.nan if next(calls) > 3 else 1))
    result = run("cappo.train", **TINY | {"steps": 8})
    assert "diverged" in result.warnings[0] and "last good weights" in result.warnings[0]
    assert all(weight.isfinite().all() for weight in result.artifact().network.parameters())
    assert figures.tracked_answers(result).frames


def test_bad_input_says_what_to_do(tiny_model, tmp_path):
    with pytest.raises(CutawayError, match="different vocabularies"):
        run("cappo.compare", base=tiny_model, model=save_tiny(tmp_path, vocab_size=600))
    with pytest.raises(CutawayError, match="name a model and a reward model"):
        run("cappo.train", **TINY, data=PAIRS[["prompt"]])
    with pytest.raises(CutawayError, match="not a finite number"):
        run("cappo.train", **TINY, data=PAIRS[["prompt"]], model=tiny_model, reward=lambda prompt, answer: None)


def test_a_model_too_large_is_refused_before_loading(tmp_path):
    config = tiny_network("llama").config
    config.num_hidden_layers, config.hidden_size, config.intermediate_size = 40, 2**15, 2**20
    config.save_pretrained(tmp_path)
    with pytest.raises(CutawayError, match="of memory"):
        run("cappo.train", **TINY, model=tmp_path, data=PAIRS)


def test_both_forms_train_a_bfloat16_model_in_mixed_precision(tiny_model, monkeypatch):
    monkeypatch.setattr(tuning, "training_precision", lambda _: torch.bfloat16)
    more = {"model": tiny_model, "data": PAIRS, "ablations": True, "learning_rate": 0.05, "dtype": "bfloat16"}
    result = run("cappo.train", **TINY | more, reward=lambda prompt, answer: len(answer))
    assert not result.warnings and (result.tables["policies"]["kl"][1:] > 0.01).all()


def test_a_classifier_can_be_the_reward(tiny_model):
    from transformers import AutoModelForSequenceClassification

    model = load_language_model(tiny_model, "cpu")
    judge = AutoModelForSequenceClassification.from_config(model.config)
    support = run("cappo.train", **TINY, model=tiny_model, reward=(judge, model.tokenizer)).tables["support"]
    text = model.tokenizer(f"{support['prompt'][0]}\n\n{support['answer'][0]}", return_tensors="pt")
    assert support["reward"][0] == pytest.approx(judge(**text).logits[0].diff().item(), abs=1e-4)


@pytest.mark.browser
def test_a_trained_policy_is_measured_against_its_start(page):
    from playwright.sync_api import expect

    page.goto("/cappo")
    expect(page.get_by_text("the line through PPO's runs")).to_be_visible()
    page.get_by_text("Two checkpoints").click()
    expect(page.get_by_text("The second model keeps")).to_be_visible()


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(tiny_model):
    cpu, cuda = (run("cappo.compare", samples=400, device=device).metrics for device in ("cpu", "cuda"))
    assert cuda == pytest.approx(cpu, abs=0.02)
    assert not run("cappo.train", **TINY, model=tiny_model, data=PAIRS, device="cuda").tables["training"].empty


@pytest.mark.slow
def test_cappo_keeps_more_than_ppo_and_still_wins():
    means = pd.DataFrame([run("cappo.train", seed=seed).metrics for seed in range(3)]).mean()
    assert means["srr_gain"] >= 0.3 and means["cappo_win_rate"] >= 0.9 and means["cappo_valid"] >= 0.95
    assert means["controller_srr"] >= means["ppo_srr"] + 0.1
    assert means["ppo_win_rate"] >= 0.95  # a baseline that collapsed would flatter CaPPO
