import json

import numpy as np
import pytest


@pytest.fixture(scope="session")
def tiny_stranger(tmp_path_factory):
    from tests.support.tiny import save_tiny

    return save_tiny(tmp_path_factory.mktemp("tiny-stranger"), seed=1)


@pytest.fixture(scope="session")
def tiny_logprobs(tmp_path_factory):
    """Four outputs each of `tiny_model`, `tiny_stranger` and a third model."""
    from tests.methods.ellipse.models import logprobs_of
    from tests.support.tiny import tiny_network

    path = tmp_path_factory.mktemp("logprobs") / "logprobs.npy"
    np.save(path, np.concatenate([logprobs_of(tiny_network(seed=seed), 4) for seed in range(3)]))
    return str(path)


@pytest.fixture(scope="session")
def tiny_exchanges(tmp_path_factory):
    """Two replies of `tiny_model`, as a server gives them."""
    from tests.methods.ellipse.models import exchange
    from tests.support.tiny import tiny_network

    path = tmp_path_factory.mktemp("exchanges") / "exchanges.jsonl"
    path.write_text("".join(json.dumps(exchange(tiny_network(), seed=seed)) + "\n" for seed in range(2)))
    return str(path)
