"""SteerMoE on a caller's own model and pairs, with no store."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import pandas as pd
import pytest
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.steermoe import Mixture, Plan, Profile, detect_experts
from cutaway.engine.methods.steermoe.replies import greedy_replies
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.models.generation import reply_text
from tests.methods.steermoe.fixtures import FAMILIES, tiny_mixture

pytestmark = pytest.mark.usefixtures("no_store")
PAIRS = pd.DataFrame({"prompt": ["a", "b", "c"], "chosen": "~~~", "rejected": ["rye bread", "a cake", "two buns"]})
IDS = torch.arange(3, 23)[None]


def test_a_planted_expert_is_found_and_the_saved_profile_steers(tmp_path):
    mixture = tiny_mixture()
    model, tokenizer = mixture.model.network, mixture.model.tokenizer
    [marked] = tokenizer("~").input_ids
    embeddings = model.get_input_embeddings().weight
    embeddings[:, 0], embeddings[marked, 0] = -30, 30
    mixture.routers[2].weight[:, 0] = 0
    mixture.routers[2].weight[6, 0] = 10

    profile = detect_experts(model, PAIRS, tokenizer=tokenizer, ranking="risk_difference", doses=1, reply_tokens=2)
    profile.save(tmp_path / "profile.safetensors")
    loaded = Profile.load(tmp_path / "profile.safetensors")

    assert loaded.scores[2, 6] == loaded.scores.max() == 1
    assert loaded.plan == profile.plan and len(loaded.seen) == 3
    assert loaded.at(0) == Plan() and loaded.at(1) == profile.at(1) and len(loaded.at(0.5).deactivate) == 4
    with loaded.steer(model, strength=1):
        counts = Mixture.around(model).routes(IDS[0].tolist()).counts(8)
    assert not any(counts[expert] for expert in loaded.at(1).deactivate)


@pytest.mark.parametrize("family", FAMILIES)
def test_plans_that_share_a_batch_each_give_what_transformers_gives_alone(family):
    mixture, prompts = tiny_mixture(family), ["Rye?", "Rye or a bun?"]
    model, off = mixture.model, [(layer, expert) for layer in (0, 2, 3) for expert in range(4)]
    plans = [Plan(), Plan(deactivate=off), Plan(activate=[(0, 1), (2, 3)])]
    for plan, replies in zip(plans, greedy_replies(mixture, plans, prompts, 3), strict=True):
        for prompt, reply in zip(prompts, replies, strict=True):
            ids = torch.tensor([conversation_of(model).prompt(prompt).ids])
            with plan.steer(model.network):
                assert reply.text == reply_text(model, model.network.generate(ids, max_new_tokens=3)[0, ids.shape[1] :])


def test_a_bare_plan_holds_inside_its_block_alone():
    model = tiny_mixture().model.network.requires_grad_()
    plain = model(IDS).logits
    with Plan(activate=[(1, 3)], deactivate=[(0, 2)]).steer(model), Mixture.around(model).recording() as recorder:
        assert not torch.allclose(model(IDS).logits, plain)
    counts = recorder.routes().counts(8)
    assert (counts[1, 3], counts[0, 2]) == (20, 0)
    assert torch.equal(model(IDS).logits, plain)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"ranking": "efect"}, "Did you mean 'effect'"),
        ({"doses": 0}, "doses cannot be 0"),
        ({"most_off": -1}, "most_off cannot be -1"),
        ({"pairs": PAIRS[:0]}, "is empty"),
        ({"pairs": [("a", "b")]}, "cannot be a list"),
        ({"pairs": PAIRS.assign(chosen=["x", None, "y"])}, "empty in data row 2"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_used(bad, message):
    with pytest.raises(CutawayError, match=message):
        detect_experts(None, **{"pairs": PAIRS} | bad)


def test_steering_belongs_to_its_request_and_to_the_threads_that_it_starts():
    model, plan = tiny_mixture().model.network, Plan(activate=[(1, 3)], deactivate=[(0, 2)])
    plain, found = model(IDS).logits, {}
    with plan.steer(model):
        steered = model(IDS).logits
    entered, left = Event(), Event()

    def call(name, after):
        after.wait()
        found[name] = model(IDS).logits

    def other_request():
        entered.wait()
        (worker := Thread(target=call, args=["started by another", entered])).start()
        worker.join()
        with Plan(deactivate=[(2, 1)]).steer(model):
            call("another plan", entered)

    (other := Thread(target=other_request)).start()
    with ThreadPoolExecutor(1) as pool:
        with plan.steer(model):
            (streamer := Thread(target=call, args=["outlasts the block", left])).start()
            pool.submit(call, "pool, inside", entered), entered.set()
            other.join(), pool.submit(int).result()
        pool.submit(call, "pool, afterwards", entered).result()
    call("afterwards", entered), left.set(), streamer.join()
    assert {name for name, logits in found.items() if torch.equal(logits, steered)} == {
        "outlasts the block",
        "pool, inside",
    }
    assert {name for name, logits in found.items() if torch.equal(logits, plain)} == {
        "started by another",
        "pool, afterwards",
        "afterwards",
    }
    with Plan(deactivate=[(2, 1)]).steer(model):
        assert torch.equal(found["another plan"], model(IDS).logits)
