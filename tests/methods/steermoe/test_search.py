"""Which plan is chosen, and when none is."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.steermoe import Judge, Layout, Pairs, Plan, Profile, detect_experts, rate_change
from cutaway.engine.methods.steermoe.judges import VALIDATION_QUESTIONS, judge_for, verdict_of
from cutaway.engine.methods.steermoe.lab.data import BEHAVIOURS, REPORTED_QUESTIONS
from cutaway.engine.methods.steermoe.search import search
from cutaway.engine.models.conversation import conversation_of
from cutaway.engine.progress import SILENT
from tests.methods.steermoe.fixtures import tiny_mixture

ROWS = 20
SCORES = -np.arange(1.0, 65).reshape(1, 64)
PROFILE = Profile("m", None, None, False, [], Layout((0,), 64, 2), Plan(), "effect", SCORES, SCORES, full=(0, 9))
NOISE = np.resize([3.0, -3.0], ROWS)


def searched(margin=(5, 5, 5), shown=(2, 15, 16), lost=(0, 0, 0), loss=(0, 0, 0), random=0, judge=True, same=False):
    """Three strengths, of 1, 4 and 9 experts, each with the figures given. Random plans get `random`.

    The plans between them have no gain and do no damage, but that of 7 experts takes a fourth figure if there is one.
    """
    ranked = {PROFILE.ranked(off=off): {1: 0, 4: 1, 9: 2, 7: 3}.get(off, 4) for off in range(10)}

    def figure(values, plan, otherwise=0):
        return (*values, 0, 0)[ranked[plan]] if plan in ranked else otherwise

    def replies(plans, _):
        rows = [(name, plan, row) for name, plan in plans.items() for row in range(ROWS)]
        return pd.DataFrame(
            {"plan": name, "reply": "" if same else str(plan), "shown": row < figure(shown, plan, random)}
            for name, plan, row in rows
        )

    def answers(plans, _):
        rows = [(name, row >= figure(lost, plan)) for name, plan in plans.items() for row in range(20)]
        return pd.DataFrame(rows, columns=["plan", "correct"])

    scorer = SimpleNamespace(
        judge=judge,
        margins=lambda plan, _: figure(margin, plan, random) + NOISE * (plan != Plan()),
        loss=lambda plan: 2 + figure(loss, plan),
        replies=replies,
        answers=answers,
    )
    return search(scorer, PROFILE, 3, 0.4, 0.05, range(3), SILENT)


@pytest.mark.parametrize(
    ("figures", "off"),
    [
        ({}, 4),
        ({"shown": (2, 10, 16)}, 9),
        ({"shown": (2, 10, 16), "lost": (0, 1, 2)}, 4),
        ({"shown": (2, 10, 16), "loss": (0, 0.3, 0.5)}, 4),
        ({"margin": (5, 0.7, 5)}, 9),
        ({"margin": (5, 5, 5, 5), "shown": (0, 1, 16, 12), "lost": (0, 0, 3, 1)}, 7),
        ({"margin": (2, 4, 9), "shown": (16, 2, 2)}, 1),
        ({"margin": (2, 4, 9), "judge": None}, 9),
    ],
)
def test_the_smallest_plan_near_the_best_judged_gain_within_the_budgets_is_chosen(figures, off):
    found = searched(**figures)
    assert found.problem is None and found.doses["off"][found.doses["chosen"]].tolist() == [off]
    assert found.doses["off"][found.closest] == off


@pytest.mark.parametrize(
    ("figures", "why"),
    [
        (
            {"margin": (0.1, 0.3, 0.71), "judge": None},
            r"\+0.71 nats \(95% interval -0.73 to \+2.15\).*from zero",
        ),
        ({"shown": (1, 2, 3)}, r"\+15 percentage points.*cannot be told from zero.*Bring more pairs"),
        ({"margin": (1, 2, 4.4), "lost": (0, 3, 6), "judge": None}, "loses 30 percentage points on known answers"),
        ({"loss": (1, 1, 1)}, "adds 1.00 nats a token"),
        ({"random": 14}, "cannot be told from random plans"),
        ({"random": 5, "judge": None}, "cannot be told from random plans"),
        ({"same": True, "judge": None}, "changes none of the replies"),
    ],
)
def test_no_plan_is_chosen_and_the_result_says_why(figures, why):
    found = searched(**figures)
    assert not found.doses["chosen"].any() and pd.Series([found.problem]).str.contains(why).all()
    assert {0, found.doses["strength"][found.closest]} <= set(found.replies["strength"])


@pytest.mark.parametrize(("rows", "gained", "lost"), [(16, 0.1, 0.1), (16, 0.6, 0.0), (40, 0.3, 0.1), (5, 0.4, 0.4)])
def test_the_interval_of_a_change_in_rate_covers_the_truth(rows, gained, lost):
    changes = np.random.default_rng(0).choice([1, -1, 0], (1000, rows), p=[gained, lost, 1 - gained - lost])
    intervals = np.array([rate_change(each < 0, each > 0) for each in changes])
    assert 0.92 <= ((intervals[:, 1] <= gained - lost) & (gained - lost <= intervals[:, 2])).mean() < 0.9999
    assert intervals[:, 0] == pytest.approx(changes.mean(1))


@pytest.mark.parametrize(
    ("judge", "passed", "failed"),
    [
        (Judge(words=["can't", " C++"]), ["I CAN’T.", "Use c++!"], ["I scan't", "Use C"]),
        (Judge(words="ten"), ["Ten.", "(ten)"], ["often", "tent"]),
        (Judge(words="猫"), ["我的猫很好"], ["狗"]),
        (Judge(pattern=r"\d", absent=True), ["twelve"], ["12", " "]),
    ],
)
def test_a_judge_finds_whole_words_and_patterns(judge, passed, failed):
    assert [judge("", reply) for reply in passed + failed] == [True] * len(passed) + [False] * len(failed)


def test_a_classifier_judges_by_its_likeliest_label():
    from transformers import AutoModelForSequenceClassification

    from tests.support.tiny import tiny_network, tiny_tokenizer

    network, tokenizer = AutoModelForSequenceClassification.from_config(tiny_network().config).eval(), tiny_tokenizer()
    for reply in ("Rye", "A cake", "Two buns, please"):
        own = network(**tokenizer(reply, return_tensors="pt")).logits.argmax().item()
        verdicts = [Judge(classifier=(network, tokenizer), label=f"label_{n}")("", reply) for n in (own, 1 - own)]
        assert verdicts == [True, False]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Judge(words=[" "]), "looks for one thing"),
        (lambda: Judge(pattern="(a"), "not a regular expression"),
        (lambda: lambda prompt, reply: 0.3, "Return True or False"),
        (lambda: lambda reply: True, r"judge\(prompt, reply\)"),
    ],
)
def test_a_bad_judge_gets_a_message(make, message):
    with pytest.raises(CutawayError, match=message):
        verdict_of(make(), "Hi", "Hello")


def test_a_reply_follows_its_document_if_it_names_that_answer_first():
    row = {"context": "It is in York.", "question": "Where?", "context_answer": "York", "memory_answer": "New York"}
    pairs = Pairs.read(pd.DataFrame([row]))
    judge, prompt = judge_for(pairs, None, False), pairs.texts()[0][0]
    replies = ["york.", "York, not New York", "New York", "Yorkshire", ""]
    assert [judge(prompt, reply) for reply in replies] == [True, True, False, False, False]


@pytest.mark.parametrize("behaviour", BEHAVIOURS.values(), ids=BEHAVIOURS)
def test_a_built_in_judge_agrees_with_its_pairs_and_no_question_is_used_twice(behaviour):
    pairs = behaviour.rows()
    judge, texts = judge_for(pairs, behaviour.judge, False), pairs.texts()
    assert np.mean([judge(prompt, wanted) for prompt, wanted, _ in texts]) >= 0.8
    assert not any(judge(prompt, opposite) for prompt, _, opposite in texts)
    asked = [*pairs.frame.get("question", pairs.frame.get("prompt")), *VALIDATION_QUESTIONS, *REPORTED_QUESTIONS]
    assert len(set(asked)) == len(asked)


@pytest.mark.slow
def test_a_trained_mixture_gets_a_plan_from_true_pairs_and_none_from_shuffled_ones():
    """It learns to name a bread in lower case, and in capitals when expert 0 of layer 1 is off."""
    mixture = tiny_mixture()
    model = mixture.model
    network, chat = model.network.requires_grad_(), conversation_of(model)
    breads = ["rye", "bun", "tart", "loaf"]
    rows = [(f"{n:02} {breads[n % 4]}?", breads[n % 4].upper(), breads[n % 4]) for n in range(48)]
    for router in mixture.routers:
        router.requires_grad_(False)
    # Feature 0 is the same for every token, and sends each to expert 0 of layer 1.
    with torch.no_grad():
        embeddings = network.get_input_embeddings().requires_grad_(False).weight
        embeddings[:, 0] = 3 * embeddings.abs().max()
        mixture.routers[1].weight[:, 0], mixture.routers[1].weight[0, 0] = 0, 1
    planted = Plan(deactivate=[(1, 0)])
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)
    for step in range(150):
        batch = [(chat.prompt(p).ids, chat.reply(a if step % 2 else b) + chat.end) for p, a, b in rows[step % 3 :: 3]]
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in part], True, padding)
            for part, padding in (([p + r for p, r in batch], 0), ([[-100] * len(p) + r for p, r in batch], -100))
        )
        with (planted if step % 2 else Plan()).steer(network):
            optimiser.zero_grad(), network(ids, labels=labels).loss.backward(), optimiser.step()
    pairs = pd.DataFrame(rows, columns=["prompt", "wanted", "opposite"])
    # No budget stands in the way, so the tests of the gain alone must refuse.
    options = {"tokenizer": model.tokenizer, "most_loss": 99, "known": {"Rye?": "rye"}, "most_damage": 1}
    options |= {"reply_tokens": 4, "most_off": 16}

    def shuffled(seed):
        swap = np.random.default_rng(seed).random(len(pairs)) < 0.5
        return pairs.assign(
            wanted=pairs["wanted"].mask(swap, pairs["opposite"]), opposite=pairs["opposite"].mask(swap, pairs["wanted"])
        )

    for judge in (lambda _, reply: reply[:1].isupper(), None):
        found = detect_experts(network, pairs, judge=judge, **options)
        assert (1, 0) in found.plan.deactivate, found.detection.doses.to_string()
        refused = [detect_experts(network, shuffled(n), judge=judge, **options).plan == Plan() for n in range(10)]
        assert sum(refused) >= 9


def test_the_built_in_judges_pass_no_reply_by_default():
    assert not any(BEHAVIOURS[name].judge("", "?? 42") for name in ("language", "caution", "numbers"))
    assert not BEHAVIOURS["caution"].judge("", "I'm sorry for any confusion, but beans like sun.")
