import pandas as pd
import pytest

from cutaway.engine import run
from cutaway.engine.paths import ASSETS

_EXPERTS = {"num_experts_per_tok": 2}
_QWEN = {"num_experts": 8, "moe_intermediate_size": 16}
FAMILIES = {
    "granitemoe": {"num_local_experts": 8},
    "mixtral": {"num_local_experts": 8},
    "olmoe": {"num_experts": 8},
    "qwen2_moe": _QWEN | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": _QWEN | {"norm_topk_prob": True, "mlp_only_layers": [1]},
    "gpt_oss": {"num_local_experts": 8, "sliding_window": 24},
}


def tiny_mixture(family="granitemoe", seed=0):
    """Four layers of eight experts, two to a token. Qwen3's layer 1 is dense, and gpt-oss has a short window."""
    import torch

    from cutaway.engine.methods.steermoe.routers import Mixture
    from cutaway.engine.models.loading import load_language_model
    from tests.support.tiny import tiny_network, tiny_tokenizer

    network = tiny_network(family, seed, **_EXPERTS | FAMILIES[family]).requires_grad_(False)
    mixture = Mixture(load_language_model((network, tiny_tokenizer())))
    draws = torch.Generator().manual_seed(seed)
    for router in mixture.routers:  # some families start theirs at zero
        for weight in router.parameters():
            weight.normal_(0, 0.3, generator=draws)
    return mixture


@pytest.fixture(scope="session")
def tiny_moe(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tiny-moe"), tiny_mixture().model
    model.network.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return str(folder)


def _pairs(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("data") / "pairs.csv"
    pd.read_csv(ASSETS / "examples" / "french-questions.csv")[rows].to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def few_pairs(tmp_path_factory):
    return _pairs(tmp_path_factory, slice(9))


@pytest.fixture(scope="session")
def more_pairs(tmp_path_factory):
    return _pairs(tmp_path_factory, slice(9, 14))


@pytest.fixture(scope="session")
def tiny_profile(home, tiny_moe, few_pairs):
    return "run:" + run("steermoe.detect", model=tiny_moe, data=few_pairs, doses=2, reply_tokens=2).id
