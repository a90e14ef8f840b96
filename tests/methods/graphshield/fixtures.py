import pytest

from cutaway.engine import run


@pytest.fixture(scope="session")
def tiny_detector(home, tiny_model, few_prompts):
    return "run:" + run("graphshield.fit", model=tiny_model, data=few_prompts).id
