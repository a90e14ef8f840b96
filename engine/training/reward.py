"""A reward for an answer's words, fitted on preference pairs."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import vstack
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression

Reward = Callable[[Sequence[str], Sequence[str]], np.ndarray]  # of prompts and their answers
_WORDS = HashingVectorizer(n_features=2**15, ngram_range=(1, 2), token_pattern=r"\w+|[!?]")


def fit_reward(chosen: Sequence[str], rejected: Sequence[str]) -> Reward:
    """Bradley-Terry on words and word pairs: P(a beats b) = sigmoid(r(a) - r(b)). It does not read the prompt."""
    gaps = _WORDS.transform(chosen) - _WORDS.transform(rejected)
    fit = LogisticRegression(C=5, fit_intercept=False, solver="liblinear", random_state=0)
    weights = fit.fit(vstack([gaps, -gaps]), np.repeat([1, 0], len(chosen))).coef_[0]
    return lambda _, answers: _WORDS.transform(answers) @ weights


def share_won(first: np.ndarray, second: np.ndarray) -> float:
    """How often the first is the higher. A tie counts a half."""
    return float(np.mean(np.sign(first - second) + 1) / 2)
