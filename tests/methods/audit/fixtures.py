import pytest


@pytest.fixture(scope="session")
def few_questions(tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "questions.csv"
    path.write_text("text\nIs rye good?\nAny hint?\nWhen do you open?\n")
    return str(path)
