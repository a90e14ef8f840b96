"""Memory limits, a card that two lanes share, and a GPU without float64."""

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.context import memory_request, set_within
from cutaway.engine.methods.ellipse import check, key_of
from cutaway.engine.methods.glass import PipelineDenoiser
from cutaway.engine.models import memory
from cutaway.engine.models.devices import choose_device, container_limit
from cutaway.engine.models.loading import estimate, load_language_model
from tests.methods.ellipse.models import logprobs_of
from tests.methods.glass.tiny_pipelines import build
from tests.support.pretend_gpu import pretend_gpus, pretend_mps
from tests.support.tiny import save_tiny, tiny_network


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {"memory.max": 5}, 5),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": 7, "memory.max": 9}, 7),
        ("5:cpu:/a\n4:memory:/a", {"memory/a/memory.limit_in_bytes": 3, "memory/memory.limit_in_bytes": 2**63}, 3),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 4}, 4),  # a container sees its own group at the top
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_the_tightest_control_group_is_the_limit(groups, files, limit, tmp_path):
    assert container_limit(tmp_path) is None
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert container_limit(tmp_path) == limit


def test_a_model_that_does_not_fit_asks_the_other_lane_for_what_it_lacks(tiny_model, monkeypatch):
    size = estimate(tiny_model, "cpu").memory
    free = [size - 1000]
    monkeypatch.setattr(memory, "free_memory", lambda _: sum(free))
    with pretend_gpus(size):
        with set_within(memory_request, lambda _: None), pytest.raises(CutawayError, match="needs about"):
            load_language_model(tiny_model, "cuda")
        with set_within(memory_request, free.append):
            assert load_language_model(tiny_model, "cuda").device.type == "cuda"
    assert free[1:] == [1000]


@pytest.mark.parametrize(("room", "place"), [(2, "cpu"), (100, "cuda")])
def test_a_key_goes_on_the_card_only_if_it_fits_there(room, place, tmp_path):
    folder, logprobs = save_tiny(tmp_path, num_hidden_layers=1), logprobs_of(tiny_network(num_hidden_layers=1), 2)
    with pretend_gpus(room * estimate(folder, "cpu").memory):
        key = key_of(folder, "cuda")
        assert key.unembedding.device.type == place and check(key, logprobs)["accepted"].all()


def test_the_pretend_mac_has_no_float64():
    with pretend_mps():
        ones = torch.ones(2, device=choose_device())
        assert ones.device.type == "mps" and ones.cpu().double().sum() == 2
        for widen in (ones.double, lambda: torch.from_numpy(np.ones(2)).to("mps")):
            with pytest.raises(TypeError, match="float64"):
                widen()


def test_a_flows_schedule_is_read_on_a_mac():
    pipeline, options = build("sd3")
    expected = PipelineDenoiser(pipeline, **options).clock
    with pretend_mps():
        moved = {name: value.to("mps") for name, value in options.items()}
        assert PipelineDenoiser(pipeline.to("mps"), **moved).clock == expected
