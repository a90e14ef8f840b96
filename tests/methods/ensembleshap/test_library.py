"""EnsembleSHAP in a script of one's own: public names, the test's own models, and no store."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from cutaway.engine import CutawayError
from cutaway.engine.methods.ensembleshap import MaskedInput, WordModel, explain, explain_row, explain_text

pytestmark = pytest.mark.usefixtures("no_store")
ROWS = pd.DataFrame({"salt": [3, 1, 2, 3, 1], "sugar": [9.0, 0, 1, 0, 8], "heat": [5, 5, 6, 6, 7]})


def finds_rye(texts):
    return [float("rye" in text) for text in texts]


def test_one_decisive_word_gets_its_closed_form_score():
    explanation = explain_text("the warm rye was sold out", finds_rye, drop_rate=0.3)
    d, k = 6, 4
    assert (explanation.verdict, explanation.vote_share, explanation.model_calls) == ("1", k / d, 15)
    np.testing.assert_allclose(explanation.attributions["score"], np.where(np.arange(d) == 2, 1, (k - 1) / (d - 1)) / d)


def test_a_unanimous_vote_survives_as_many_changes_as_touch_under_half_of_the_subsets():
    explanation = explain(MaskedInput.of_function(list("abcdefghij"), lambda masks: [1.0] * len(masks)), drop_rate=0.8)
    states = explanation.certificate().query("top == 1")["state"]
    assert (states == "cannot flip").tolist() == [True, True, False, False]  # 9, 17, 24 and 30 of the 45 pairs


def test_a_row_is_explained_by_the_column_that_the_model_reads():
    tree = DecisionTreeClassifier(random_state=0).fit(ROWS, np.where(ROWS["sugar"] > 4, "cake", "bread"))
    explanation = explain_row(ROWS.iloc[0], tree, ROWS, drop_rate=0.3)
    assert explanation.verdict == "cake"
    assert explanation.attributions.set_index("feature")["rank"].to_dict() == {"salt": 2, "sugar": 1, "heat": 2}

    tins = ROWS.assign(tin=pd.Categorical(["round", *["square"] * 4]))
    by_tin = explain_row(tins.iloc[0], lambda rows: rows["tin"].cat.codes == 0, tins, drop_rate=0.25)
    assert by_tin.attributions.query("rank == 1")["feature"].tolist() == ["tin"]


def test_a_word_classifier_is_fitted_saved_and_explained(tmp_path):
    texts = [f"the {thing} was {taste}" for taste in ("stale", "lovely") for thing in ("bun", "loaf", "pie", "tart")]
    WordModel.fit(texts, ["bad"] * 4 + ["good"] * 4).save(tmp_path / "words.safetensors")
    explanation = explain_text("my roll is lovely", WordModel.load(tmp_path / "words.safetensors"), drop_rate=0.25)
    assert explanation.verdict == "good"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: explain_text(["rye"], finds_rye), "one string"),
        (lambda: explain_text("rye", finds_rye, drop_rate=50), "between 0 and 1"),
        (lambda: explain_text("rye", finds_rye).certificate(confidence=99), "between 0 and 1"),
        (lambda: explain_row(ROWS, finds_rye, ROWS), "must be a Series"),
        (lambda: explain_row(ROWS.iloc[0], finds_rye, ROWS.assign(label=1)), "differ in their columns: label"),
        (lambda: WordModel.fit(["a", "b"], ["x", "x"]), "two classes"),
    ],
)
def test_bad_input_gets_a_message(call, message):
    with pytest.raises(CutawayError, match=message):
        call()


@pytest.mark.parametrize("text", ["The rye was wonderful.", "The rye" + " and then" * 9])
@pytest.mark.parametrize("seed", range(3))
def test_a_tied_vote_explains_the_answer_on_the_whole_text(text, seed):
    explanation = explain_text(text, lambda texts: ["rye" in each for each in texts], seed=seed)
    assert explanation.verdict == "1" and explanation.attributions["rank"][1] == 1


def test_a_unanimous_vote_is_ranked_by_log_odds():
    explanation = explain_text(
        "The film was dull.", lambda ts: [[0.99, 0.01] if "dull" in t else [0.6, 0.4] for t in ts]
    )
    assert explanation.vote_share == 1 and explanation.attributions["rank"].tolist() == [2, 2, 2, 1]
