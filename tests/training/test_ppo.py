"""PPO's parts against their definitions, and the whole against the best policy, which has a closed form."""

import numpy as np
import pytest
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.training import tuning
from cutaway.engine.training.ppo import Rollout, clipped_surrogate, generalised_advantages, train_ppo
from cutaway.engine.training.reward import fit_reward, share_won
from cutaway.engine.training.rollouts import answer_log_probs, sample_answers
from cutaway.engine.training.texts import Texts, split_prompts
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import make_tunable


def tiny(device="cpu", **changes):
    return new_language_model(train_tokenizer(["a"], 257), 16, layers=1, device=device, **changes)


def moves(device="cpu", rewards=(1.0, 0.0, 0.5)):
    """How far a few LoRA steps on fixed answers move the log-probability of each, and PPO's state."""
    tunable, state = make_tunable(tiny(), lora_rank=4, device="cpu"), {}
    for model in (tunable.model, tunable.start):
        model.network.to(device)
    rollout = Rollout([[7], [8, 9], [7]], [[3, 4], [5], [6, 2, 1]], torch.tensor(rewards))

    def roll_out(_):
        sample_answers(tunable.model, rollout.contexts, 1)  # a pass without gradients comes first, as in a real run
        return rollout

    options = {"batches": 4, "passes": 2, "kl_weight": 0.1, "learning_rate": 3e-3, "stage": "PPO", "state": state}
    train_ppo(tunable.model, tunable.start, roll_out, **options)
    with torch.no_grad():
        after, before = (answer_log_probs(m, rollout.contexts, rollout.answers) for m in (tunable.model, tunable.start))
    return (after - before).sum(1).tolist(), state


@pytest.mark.parametrize("decay", [0, 0.6, 1])
def test_advantages_are_decayed_sums_of_errors(decay):
    rewards, values = torch.randn(2, 3, 5, generator=torch.Generator().manual_seed(0))
    lengths = [5, 1, 3]
    found = generalised_advantages(rewards, values, torch.arange(5) < torch.tensor(lengths)[:, None], decay)
    for row, length in enumerate(lengths):
        ahead = [*values[row, :length].tolist(), 0]
        errors = [float(rewards[row, t]) + ahead[t + 1] - ahead[t] for t in range(length)]
        expected = [sum(decay**k * error for k, error in enumerate(errors[t:])) for t in range(5)]
        assert found[row].tolist() == pytest.approx(expected, abs=1e-5)


def test_the_clip_stops_only_moves_that_already_gained():
    log_probs = torch.tensor([1.5, 1.5, 0.5, 0.5]).log().requires_grad_()
    surrogate = clipped_surrogate(log_probs, torch.zeros(4), torch.tensor([1.0, -1, 1, -1]))
    assert surrogate.tolist() == pytest.approx([1.2, -1.5, 0.5, -0.8])
    assert torch.autograd.grad(surrogate.sum(), log_probs)[0].tolist() == pytest.approx([0, -1.5, 0.5, 0])


def test_ppo_ends_at_the_reference_tilted_by_the_reward():
    tunable, contexts = make_tunable(tiny(), lora_rank=0), [[7]] * 256

    def roll_out(_):
        answers = sample_answers(tunable.model, contexts, 1)
        return Rollout(contexts, answers, torch.tensor([float(answer[0] < 60) for answer in answers]))

    def rewarded(model):
        with torch.no_grad():
            return float(model.network(torch.tensor([[7]])).logits[0, 0].softmax(0)[:60].sum())

    options = {"batches": 60, "passes": 2, "kl_weight": 0.5, "learning_rate": 4e-3, "stage": "PPO"}
    train_ppo(tunable.model, tunable.start, roll_out, **options)
    before = rewarded(tunable.start)
    assert rewarded(tunable.model) == pytest.approx(before * np.e**2 / (before * np.e**2 + 1 - before), abs=0.07)


def test_ppo_learns_the_same_in_bfloat16(monkeypatch):
    exact, _ = moves()
    monkeypatch.setattr(tuning, "training_precision", lambda _: torch.bfloat16)
    assert exact[0] > 0.3 > -0.3 > exact[1]
    assert moves()[0] == pytest.approx(exact, rel=0.1, abs=0.1)


def test_equal_rewards_do_not_shrink_the_critics_unit():
    assert moves(rewards=[0.9] * 3)[1]["reward_units"] == pytest.approx([0.9, 1])


@pytest.mark.gpu
def test_cuda_learns_as_the_cpu_does():
    assert moves("cuda")[0] == pytest.approx(moves()[0], rel=0.1, abs=0.1)


@pytest.mark.gpu
def test_cuda_draws_the_cpus_greedy_answers():
    cpu, cuda = (Texts(model, 4).draw(model, ["a", "bc d"], 0) for model in (tiny(), tiny("cuda")))
    assert cuda == cpu


def test_a_fitted_reward_orders_new_pairs():
    things = ["tea", "soup", "cake", "jam"]
    reward = fit_reward([f"{thing}, please" for thing in things], [f"{thing}, now" for thing in things])
    polite, curt = reward(["", ""], ["Milk, please", "Milk, now"])
    assert polite > 0 > curt
    assert share_won(np.array([2, 1, 0, 5]), np.array([1, 1, 1, 1])) == 0.625


def test_texts_round_trip_and_say_what_was_cut():
    texts = Texts(tiny(context=40), 20)
    assert texts.read(texts.answers(["a <|endoftext|> é"])) == ["a <|endoftext|> é"]
    assert [len(row) for row in texts.contexts(["x" * 99, "y"])] == [20, 1]
    assert texts.notes == ["1 prompt over 20 tokens lost the middle."]
    with pytest.raises(CutawayError, match="Lower max_tokens"):
        Texts(tiny(context=40), 39)


def test_a_repeated_prompt_is_on_one_side_of_the_split():
    seen, held = split_prompts([str(number % 20) for number in range(60)], 0)
    assert (len(seen), len(held), set(seen) & set(held)) == (16, 4, set())
