import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def tiny_classifier(tmp_path_factory):
    import torch
    from transformers import BertConfig, BertForSequenceClassification

    from tests.support.tiny import VOCABULARY, tiny_tokenizer

    folder = tmp_path_factory.mktemp("tiny-classifier")
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(
        vocab_size=VOCABULARY,
        max_position_embeddings=128,
        initializer_range=1.0,
        id2label={0: "sour", 1: "plain", 2: "sweet"},
        **shape,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        BertForSequenceClassification(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def few_measurements(tmp_path_factory):
    """Only `sugar` bears on the label."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("data") / "measurements.csv"
    rows = pd.DataFrame(random.normal(size=(200, 4)).round(2), columns=["salt", "sugar", "water", "heat"])
    rows.loc[:1, "sugar"] = [2.0, -2.0]
    rows = rows.assign(tin=random.choice(["round", "square"], 200), label=np.where(rows["sugar"] > 0, "cake", "bread"))
    rows.rename_axis("id").to_csv(path)
    return str(path)
