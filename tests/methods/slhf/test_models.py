"""The game on a language model: its gradient, its judges, and a user's model and pairs."""

import numpy as np
import pandas as pd
import pytest
import torch

from cutaway.engine import CutawayError, load, run
from cutaway.engine.methods.slhf.game import StackelbergGame
from cutaway.engine.methods.slhf.judges import PairJudge, fill, make_judge
from cutaway.engine.methods.slhf.lab import raters
from cutaway.engine.methods.slhf.lab.evaluation import policy
from cutaway.engine.methods.slhf.lab.training import raters_judge
from cutaway.engine.progress import SILENT
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import answer_log_probs
from cutaway.engine.training.tunable import make_tunable

QUICK = {"steps": 2, "warm_up": 2, "batch": 2, "trials": 2, "max_tokens": 3}
PAIRS = pd.DataFrame(
    [(f"Question {n}", f"please do {n}", f"no {n}") for n in range(20)], columns=["Prompt", "Chosen", "Rejected"]
)


@pytest.mark.slow
def test_the_sampled_gradient_is_that_of_the_games_exact_value():
    """With one-token answers the game can be summed over every pair, and differentiated."""
    tunable = make_tunable("run:slhf-train", lora_rank=0, device="cpu")
    model, head = tunable.model, tunable.model.network.lm_head.weight
    model.network.requires_grad_(False)
    head.requires_grad_(True).data.mul_(0.8)
    game = StackelbergGame(tunable.start, raters_judge([0.4, 0.35, 0.25]), request="Again", max_tokens=1)
    prompt, tokens = raters.PROMPTS[0], [[token] for token in range(len(model.tokenizer))]
    contexts = [game.roles.leader(prompt), *(game.roles.follower(prompt, token) for token in tokens)]

    def laws(each):
        rows = [
            each.network(torch.tensor(group)).logits[:, -1] for group in ([contexts[0]], [contexts[1]], contexts[2:])
        ]
        return torch.cat(rows).log_softmax(-1)

    now, before = laws(model), laws(tunable.start)
    divergence = (now.exp() * (now - before)).sum(1)
    beats = torch.tensor(
        raters.table(raters.style_counts([game.roles.text(t) for t in tokens]), [0.4, 0.35, 0.25])
    ).float()
    values, opening = (now[1:].exp() * beats).sum(1) + 0.2 * divergence[1:], now[0].exp()
    objective = -(opening @ values.detach() - 0.3 * divergence[0]) + 2 * opening.detach() @ values
    with seeded(0):
        sampled, _ = game.loss(model, [prompt] * 4000, leader_temperature=0.3, follower_temperature=0.2, kappa=2)
    expected, found = (torch.autograd.grad(each, head)[0] for each in (objective, sampled))
    assert (found - expected).norm() < 0.15 * expected.norm()


def test_the_written_out_policy_is_the_models():
    model = load("slhf-train").artifact()
    game = StackelbergGame(model, raters_judge([1, 1, 1]), request="Again", max_tokens=3)
    context, answers = game.roles.leader(raters.PROMPTS[1]), [game.roles.answer(each, 3) for each in raters.ANSWERS]
    expected = answer_log_probs(model, [context] * len(answers), answers).sum(1).exp()
    np.testing.assert_allclose(policy(game, model, [context])[0], expected.cpu(), atol=1e-5)


def test_a_judge_fitted_on_pairs_can_hold_a_cycle():
    winners, losers = ["rock", "paper", "scissors"], ["scissors", "rock", "paper"]
    judge = PairJudge.fit(winners * 20, losers * 20)
    assert (judge([], winners, losers) > 0.8).all()
    np.testing.assert_allclose(judge([], winners, losers) + judge([], losers, winners), 1, atol=1e-6)


def test_a_classifier_judges_by_its_own_logits(tiny_model):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    network, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1),
        AutoTokenizer.from_pretrained(tiny_model),
    )
    first, second = (network(**tokenizer(text, return_tensors="pt")).logits[0, 0] for text in ("Q: bread", "Q: rye"))
    judge = make_judge((network, tokenizer), "{prompt}: {answer}", None, "cpu", SILENT)
    assert judge(["Q"], ["bread"], ["rye"])[0] == pytest.approx((first - second).sigmoid().item(), abs=1e-5)
    assert fill("{prompt} {answer}", prompt="{answer}", answer="{0}") == "{answer} {0}"


def test_a_users_model_and_pairs_give_an_adapter_that_refines_other_drafts(tiny_model):
    trained = run("slhf.train", model=tiny_model, data=PAIRS, **QUICK)
    assert trained.metrics["judge_accuracy"] == 1 and (trained.files["model"] / "adapter_config.json").is_file()
    assert trained.figure().data[1].name == "By a second judge"
    short, longer = (
        run("slhf.refine", run=trained, drafter="run:slhf-train", rounds=n).tables["chain"] for n in (1, 2)
    )
    assert longer["text"][:2].tolist() == short["text"].tolist() and short["by"].tolist() == [
        "another model",
        "Follower",
    ]
    assert run("slhf.refine", run=trained, draft="no 3", rounds=1).tables["chain"]["text"][0] == "no 3"


def test_a_function_may_judge(tiny_model):
    with pytest.raises(CutawayError, match="from 0 to 1"):
        run("slhf.train", judge=lambda prompt, a, b: 7, **QUICK)
    with pytest.raises(CutawayError, match="no column for the rejected"):
        run("slhf.train", data=PAIRS[["Prompt", "Chosen"]], **QUICK)
    result = run(
        "slhf.train", model=tiny_model, data=PAIRS["Prompt"].tolist(), judge=lambda p, a, b: float(a > b), **QUICK
    )
    assert "not judged" in run("slhf.refine", run=result, rounds=1).warnings[0]


@pytest.mark.gpu
def test_cuda_starts_as_the_cpu_does():
    on_cpu, on_cuda = (run("slhf.refine", device=device).tables["chain"]["text"] for device in ("cpu", "cuda"))
    assert on_cpu.equals(on_cuda) and run("slhf.train", device="cuda").metrics["follower_over_leader"] >= 0.58


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_follower_beats_its_leader_on_the_default_task(seed):
    metrics = run("slhf.train", seed=seed, baselines=False).metrics
    assert (
        metrics["follower_over_leader"] >= 0.58 and metrics["leader_distance"] < metrics["leader_distance_before"] / 3
    )


@pytest.mark.browser
def test_moving_the_raters_solves_again(page):
    from playwright.sync_api import expect

    page.goto("/slhf?view=Solve+a+table")
    expect(page.get_by_text("3 of the 3 answers lie on a cycle")).to_be_visible()
    page.get_by_role("slider").nth(1).press("Home")
    expect(page.get_by_text("These preferences have no cycle")).to_be_visible()
