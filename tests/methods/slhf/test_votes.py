"""Ballots and comparisons in the forms that people save."""

import numpy as np
import pytest

from cutaway.engine import CutawayError, run

CYCLE = [[0.5, 0.6, 0.4], [0.4, 0.5, 0.6], [0.6, 0.4, 0.5]]
TEA_FIRST = [[0.5, 1, 1], [0, 0.5, 1], [0, 0, 0.5]]
MATCHES = [("A", "B", 6), ("B", "A", 4), ("B", "C", 60), ("C", "B", 40), ("C", "A", 6), ("A", "C", 4)]


@pytest.fixture
def solve(tmp_path):
    def with_text(text, **settings):
        path = tmp_path / ("votes.jsonl" if text[0] == "{" else "votes.csv")
        path.write_text(text)
        result = run("slhf.solve", data=path, **settings)
        return result.tables["policies"]["action"].tolist(), result.arrays["preferences"]

    return with_text


@pytest.mark.parametrize(
    ("text", "names", "beats"),
    [
        ("second,first,third\nCoffee,Tea,Juice\n", ["Tea", "Coffee", "Juice"], TEA_FIRST),
        ("rank 10,rank 2,rank 1\nJuice,Coffee,Tea\n", ["Tea", "Coffee", "Juice"], TEA_FIRST),
        ('{"ranking": ["Tea", "Coffee", "Juice"]}\n' * 2, ["Tea", "Coffee", "Juice"], TEA_FIRST),
        ("participant,Tea,Coffee,Juice\n1,1,2,3\n2,1,2,3\n", ["Tea", "Coffee", "Juice"], TEA_FIRST),
        ("order,first,second,third\n1,Tea,Coffee,Juice\n", ["Tea", "Coffee", "Juice"], TEA_FIRST),
        ("preference,count\n" + "".join(f"{a} > {b},{n}\n" for a, b, n in MATCHES), ["A", "B", "C"], CYCLE),
        ("winner,loser,count\n" + "".join(f"{a},{b},{n}\n" for a, b, n in MATCHES), ["A", "B", "C"], CYCLE),
    ],
)
def test_votes_give_their_table(text, names, beats, solve):
    found = solve(text)
    assert found[0] == names
    np.testing.assert_allclose(found[1], beats)


@pytest.mark.parametrize(
    ("text", "message", "settings", "names"),
    [
        (
            "price,size,weight\n1,2,3\n2,3,1\n",
            "'weight'.*number of voters",
            {"roles": {"count": None}},
            ["price", "size", "weight"],
        ),
        (
            "order,Tea,Coffee\n1,1,2\n2,2,1\n3,1,2\n",
            "'order'.*does not hold ranks",
            {"roles": "id=order"},
            ["Tea", "Coffee"],
        ),
        ("ranking,count\nA > B,1.200\nB > A,950\n", "1.200 or 1200", {"decimal": ","}, ["A", "B"]),
    ],
)
def test_a_column_with_two_meanings_is_refused_until_a_setting_decides(text, message, settings, names, solve):
    with pytest.raises(CutawayError, match=message):
        solve(text)
    assert solve(text, **settings)[0] == names


def test_pairs_of_answers_are_sent_to_train(solve):
    with pytest.raises(CutawayError, match=r"pairs of answers.*Use Train"):
        solve("prompt,chosen,rejected\nWhat does a --> b mean?,An arrow,No idea\nHi,Hello,Go\n")


def test_too_many_actions_are_refused_by_the_header(solve):
    with pytest.raises(CutawayError, match="more than 310 columns"):
        solve(",".join(["action", *(f"a{n}" for n in range(2000))]) + "\na0" + ",0.5" * 2000)
