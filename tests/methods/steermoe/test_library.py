"""SteerMoE on a caller's own model and pairs, with no store."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import pandas as pd
import pytest
import torch

from cutaway.engine.errors import CutawayError
from cutaway.engine.methods.steermoe import Mixture, Plan, Profile, detect_experts
from tests.methods.steermoe.fixtures import tiny_mixture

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

    profile = detect_experts(model, PAIRS, tokenizer=tokenizer, doses=1, random_plans=0)
    profile.save(tmp_path / "profile.safetensors")
    loaded = Profile.load(tmp_path / "profile.safetensors")

    assert loaded.scores[2, 6] == loaded.scores.max() == 1
    assert loaded.plan == profile.plan and len(loaded.seen) == 3
    assert (profile.detection.experts["switched"] == "off").sum() == len(profile.plan.deactivate) > 0
    with loaded.steer(model):
        counts = Mixture.around(model).routes(IDS[0].tolist()).counts(8)
    assert not any(counts[expert] for expert in loaded.plan.deactivate)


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
