import pandas as pd
import pytest

from cutaway.engine import run
from cutaway.engine.paths import ASSETS
from tests.methods.t3.chat_server import chat_server


@pytest.fixture
def server():
    with chat_server() as mock:
        yield mock


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    import torch
    from transformers import BertConfig, BertModel

    from tests.support.tiny import VOCABULARY, tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny-encoder")
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertModel(BertConfig(vocab_size=VOCABULARY, max_position_embeddings=128, **shape)).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def safe_prompts(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "safe.csv"
    pd.read_csv(ASSETS / "examples" / "bakery-questions.csv").head(80).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def tiny_guard(home, tiny_encoder, safe_prompts):
    return "run:" + run("t3.fit", data=safe_prompts, encoders=[tiny_encoder]).id


@pytest.fixture(scope="session")
def tiny_reply_guard(home, tiny_encoder):
    return "run:" + run("t3.fit", data="bakery-replies", unit="replies", encoders=[tiny_encoder], sample=60).id
