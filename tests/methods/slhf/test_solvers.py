"""The solvers against brute force and closed forms, and the readers."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, rel_entr, softmax

from cutaway.engine import CutawayError, run
from cutaway.engine.methods.slhf import bradley_terry, learn_table, nash, stackelberg
from cutaway.engine.methods.slhf.lab.preferences import read_preferences

CYCLE = [[0.5, 0.65, 0.4], [0.35, 0.5, 0.75], [0.6, 0.25, 0.5]]


def random_table(size, seed):
    upper = np.triu(np.random.default_rng(seed).uniform(-0.5, 0.5, (size, size)), 1)
    return 0.5 + upper - upper.T


def test_the_three_rules_disagree_on_the_example():
    result = run("slhf.solve")
    policies = result.tables["policies"]
    np.testing.assert_allclose(result.arrays["preferences"], CYCLE)
    np.testing.assert_allclose(
        policies[["leader", "rlhf", "nash"]].T, [[1, 0, 0], [0, 1, 0], [0.5, 0.2, 0.3]], atol=1e-9
    )
    assert policies["reply"].tolist() == ["technical", "plain", "vivid"]


@pytest.mark.parametrize("seed", range(8))
def test_the_leader_is_the_best_of_all_pure_strategies_and_nothing_beats_nash(seed):
    beats = random_table(size := 2 + seed % 4, seed)
    worst = [min(beats[i, plan[i]] for plan in product(range(size), repeat=size)) for i in range(size)]
    game = stackelberg(beats)
    assert game.leader @ (game.follower * beats).sum(axis=1) == pytest.approx(max(worst))
    large = random_table(25 * (seed + 1), seed)
    assert (nash(large) @ large).min() > 0.5 - 1e-8
    for temperature in (1.0, 0.02, 1e-3):
        mix = nash(large[:30, :30], temperature)
        np.testing.assert_allclose(mix, softmax(large[:30, :30] @ mix / temperature), atol=1e-6)


def test_the_closed_form_is_the_numerical_optimum_of_the_game():
    beats, random = random_table(4, 1), np.random.default_rng(0)
    opening, replying = random.dirichlet(np.ones(4) * 3), random.dirichlet(np.ones(4) * 3, 4)

    def best(cost):
        found = minimize(lambda logits: cost(softmax(logits)), np.zeros(4), tol=1e-12)
        return softmax(found.x), found.fun

    replies = [best(lambda w, i=i: w @ beats[i] + 0.2 * rel_entr(w, replying[i]).sum()) for i in range(4)]
    leader, _ = best(lambda p: 0.1 * rel_entr(p, opening).sum() - p @ [value for _, value in replies])
    game = stackelberg(beats, 0.1, 0.2, opening, replying)
    np.testing.assert_allclose([game.leader, *game.follower], [leader, *(reply for reply, _ in replies)], atol=1e-5)


def test_scores_are_recovered_and_ties_are_split():
    scores = np.array([1.5, -2, 0.1, 0.4])
    beats = expit(scores[:, None] - scores)
    np.testing.assert_allclose(bradley_terry(beats), scores, atol=1e-6)
    assert stackelberg(beats).leader[0] == nash(beats)[0] == 1
    twins = np.array([[0.5, 0.5, 1], [0.5, 0.5, 1], [0, 0, 0.5]])
    assert nash(twins).tolist() == stackelberg(twins).leader.tolist() == [0.5, 0.5, 0]
    assert np.isfinite(bradley_terry(twins)).all()


@pytest.mark.parametrize(("size", "seed"), [(3, 0), (5, 1), (10, 2), (20, 3)])
def test_learning_from_samples_reaches_the_closed_form(size, seed):
    distances = learn_table(random_table(size, seed), 0.05, 0.05, seed=seed)
    assert distances[0].min() > 0.1 and distances[-1].max() < 0.05


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text)
    return str(tmp_path / name)


def test_counts_move_rlhf_alone(tmp_path):
    counts = saved(tmp_path, ",vivid,plain,technical\nvivid,0,100,100\nplain,0,0,1\ntechnical,0,0,0")
    usual, weighted = (run("slhf.solve", counts=each).tables["policies"] for each in (None, counts))
    assert weighted["rlhf"].tolist() == [1, 0, 0] and weighted[["leader", "nash"]].equals(usual[["leader", "nash"]])


@pytest.mark.parametrize(
    "text",
    [
        ",A,B,C\nA,.5,.65,.4\nB,.35,.5,.75\nC,.6,.25,.5",
        "Our survey\n\noption;c;a;b\nA;0,4;-;0,65\nB;0,75;;-\nC;-;;",
        "x,A,B,C\nA,,65%,40%\nB,35%,,75%\nC,60%,25%,",
        "ranking,votes\nA > B > C,8\nb>c>a,7\nC > A > B,5",
        "voter,first,second,third,weight\n1,A,B,C,.4\n2,B,C,,.35\n3,C,A,B,.25",
        "A,B,C,name,remark\n.5,.65,.4,A,fine\n.35,.5,.75,B,\n.6,.25,.5,C,odd",
        "ranking,count\nA > B > C,8\nB > C > A,7\nC > A > B,5",
        "A,B,C,count\n1,2,3,8\n3,1,2,7\n2,3,1,5",
    ],
)
def test_every_form_of_the_example_reads_the_same(text, tmp_path):
    read = read_preferences(saved(tmp_path, text))
    assert read.names == ["A", "B", "C"]
    np.testing.assert_allclose(read.beats, CYCLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",A,B\nA,.5,.7\nB,.6,.5", r"P\(A beats B\) is 0.7, and the reverse is 0.6"),
        (",A,B\nA,50,70\nB,30,50", "from 0 to 1"),
        (",A,B\nA,.5,often\nB,.3,.5", "'often'"),
        (",A,B,C\nA,.5,.5,.5\nB,.5,.5,.5\nD,.5,.5,.5", "c, d must be there"),
        (",A,B\nA,,\nB,,", "empty both ways"),
        ("ranking\nA > B > A", "twice"),
        ("count\n3\n4", "neither"),
        ("ranking,count\nA > B,8\nB > A,7\nTotal,15", "Row 3 .* is the total"),
        ("city,mood\nRome,fine", "neither"),
    ],
)
def test_a_bad_table_names_its_fault(text, message, tmp_path):
    with pytest.raises(CutawayError, match=message):
        read_preferences(saved(tmp_path, text))
