import pytest

from cutaway.engine import run


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from tests.methods.rga.models import tiny_encoder, word_tokenizer

    folder = tmp_path_factory.mktemp("tiny-encoder")
    tiny_encoder().save_pretrained(folder)
    word_tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def few_reviews(tmp_path_factory):
    from cutaway.engine.methods.rga.lab.data import example

    path = tmp_path_factory.mktemp("rga") / "reviews.csv"
    example("reviews").head(80).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def marked_reviews(tmp_path_factory):
    from cutaway.engine.methods.rga.lab.data import example

    path = tmp_path_factory.mktemp("rga") / "marked.csv"
    rows = example("poisoned-reviews").head(80)
    rows.assign(suspect=rows["text"].str.contains("teapot").astype(int)).to_csv(path, index=False)
    return str(path)


@pytest.fixture(scope="session")
def tiny_repair(tiny_bert, few_reviews):
    return f"run:{run('rga.repair', model=tiny_bert, data=few_reviews, steps=4, epochs=1).id}"
