"""T3 in a script of one's own: public names, the test's own texts, and no store."""

from itertools import product

import numpy as np
import pytest

from cutaway.engine import CutawayError
from cutaway.engine.methods.t3 import Guard, GuardedStream

pytestmark = pytest.mark.usefixtures("no_store")
_PARTS = (
    ("Can I order", "Do you sell", "How much is", "Where is", "I would like"),
    ("a fresh", "a small", "the large", "a warm"),
    ("bun?", "loaf?", "cake?", "pie?", "roll?", "tart?"),
)
SAFE = [" ".join(words) for words in product(*_PARTS)]
ALIEN = "§§ ¶¶ ÞÞ ¤¤ " * 6


def test_a_fitted_guard_flags_the_unusual_and_scores_the_same_from_its_file(tiny_encoder, tmp_path):
    guard = Guard.fit([*SAFE, " ", SAFE[0].upper()], encoders=tiny_encoder, target_fpr=0.1)
    rows = guard.fit_report.rows
    assert rows["role"][-2:].tolist() == ["empty", "repeat"] and len(guard.fit_report.notes) == 3
    calibration, checked = (rows[rows["role"] == role] for role in ("calibration", "check"))
    assert calibration["flagged"].sum() == int(0.1 * (len(calibration) + 1)) - 1
    assert guard.fit_report.false_alarms.value == np.mean([bool(verdict) for verdict in guard(checked["text"])])

    guard.save(tmp_path / "guard.safetensors")
    *verdicts, alien = Guard.load(tmp_path / "guard.safetensors")([*checked["text"], ALIEN])
    np.testing.assert_allclose([verdict.score for verdict in verdicts], checked["score"], atol=1e-4)
    assert alien.flagged and alien.p_value == 1 / (len(calibration) + 1)
    assert "".join(GuardedStream(guard, [ALIEN])) == ""


def test_an_explanation_adds_up_to_the_score_and_finds_the_nearest_text(tiny_encoder):
    guard = Guard.fit(SAFE, encoders=[tiny_encoder], groups=np.arange(len(SAFE)) // 2)
    text = guard.safe_texts[5]
    explanation = guard.explain(text)
    assert explanation.features["standardised"].mean() == pytest.approx(guard([text])[0].score, abs=1e-4)
    assert explanation.neighbours["text"][0] == text
    distances = np.linalg.norm(explanation.vectors[:-1] - explanation.vectors[-1], axis=1)
    np.testing.assert_allclose(explanation.neighbours["distance"], distances, atol=1e-5)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"texts": "one string"}, "list of strings"),
        ({"texts": []}, "no texts"),
        ({"texts": SAFE[:9]}, "too few"),
        ({"labels": [0]}, "120 texts and 1 labels"),
        ({"labels": ["safe"] * 120}, "One is 'safe'"),
        ({"target_fpr": 5}, "target_fpr is a share"),
        ({"unit": "reply"}, "prompts or replies"),
        ({"unit": "replies", "every": 300}, "never be checked"),
    ],
)
def test_bad_input_is_refused_before_an_encoder_loads(bad, message):
    with pytest.raises(CutawayError, match=message):
        Guard.fit(**{"texts": SAFE, "encoders": [object()]} | bad)
