import pytest

from cutaway.engine.methods.pluriharms.lab.data import simulated_panel


@pytest.fixture(scope="session")
def few_ratings(tmp_path_factory):
    """Six simulated raters and twelve prompts, as a long table."""
    table = simulated_panel().frame.head(6 * 60).query("item % 5 == 0")
    path = tmp_path_factory.mktemp("data") / "ratings.csv"
    table[["rater", "item", "rating", "text", "cheekiness", "age"]].to_csv(path, index=False)
    return str(path)
