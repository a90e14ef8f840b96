"""The comparison of models, the picture, forgery, extraction and the protocol."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cutaway.engine import CutawayError, run
from cutaway.engine.lab.core.claims import judge
from cutaway.engine.methods.ellipse import check, key_of, recover_ellipse, sign, verify
from cutaway.engine.methods.ellipse.geometry import Ellipse, fit_quadric
from cutaway.engine.methods.ellipse.lab.data import outputs_after
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from tests.methods.ellipse.models import logprobs_of, network
from tests.support.tiny import save_tiny, tiny_tokenizer


@pytest.mark.parametrize(
    "changes", [{}, {"stored_as": "2 decimals"}, {"top_k": 200}, {"run_in": "bfloat16"}, {"temperature": 2}]
)
def test_a_comparison_names_every_writer_and_no_outsider(changes, tiny_model, tiny_stranger):
    metrics = run("ellipse.compare", candidates=[tiny_model, tiny_stranger], tokens=5, **changes).metrics
    assert (metrics["outputs"], metrics["accuracy"], metrics["outsiders_named"]) == (10, 1, 0)


@pytest.mark.parametrize("width", [3, 4, None])
def test_points_are_drawn_at_their_true_distance(width, tiny_model):
    chosen = {"width": width} if width else {"model": tiny_model, "stranger": tiny_model}
    result = run("ellipse.inspect", steps=5, outputs=32, **chosen)
    points = result.tables["points"]
    drawn = np.linalg.norm(points[["x", "y", "z"]] / result.arrays["drawn_axes"], axis=1)
    own = points["source"] == "model"
    assert np.allclose(drawn[own], 1, atol=1e-3) and points["accepted"][own].all()
    if width:
        assert result.metrics["stranger_accepted"] == 0 and np.median(abs(drawn[~own] - 1)) > 0.01
        assert key_of(f"run:{result.id}").width == width


def test_projection_fools_the_plane_and_not_the_ellipse_across_vocabularies(tiny_model):
    tokenizer = train_tokenizer(["When do you open on Sunday? Tell me about the bread."] * 2)
    source = new_language_model(tokenizer, 16, device="cpu")
    result = run("ellipse.forge", model=tiny_model, source=source, outputs=64)
    rates = result.tables["attempts"].set_index("attempt")[["linear_accepts", "ellipse_accepts"]]
    assert rates.loc["Projected into the plane"].tolist() == [1, 0] and rates.loc["Copied unchanged"].tolist() == [0, 0]
    assert rates.loc["Genuine"].tolist() == rates.loc["Rescaled with the real key"].tolist() == [1, 1]
    assert result.metrics["shared_tokens"] < len(tokenizer)


def test_the_claim_holds_for_a_stranger(tiny_model, tiny_stranger):
    assert judge("ellipse", model=tiny_model, source=tiny_stranger).verdict == "holds"


@pytest.mark.parametrize(("family", "dimension"), [("llama", 16), ("phi", 15)])
def test_extraction_finds_the_axes_and_forges(family, dimension):
    made = network(family, hidden_size=16, num_attention_heads=2, initializer_range=0.5)
    key = key_of((made, tiny_tokenizer()))
    ellipse = recover_ellipse(np.concatenate([logprobs_of(made, 200, seed) for seed in (0, 1)]))
    assert len(ellipse.axes()) == dimension and np.allclose(ellipse.axes(), key.axes(), rtol=1e-4)
    forged = check(key, ellipse.sample(50))
    assert forged["in_plane"].all() and forged["distance"].max() < 1e-4


def test_the_fit_is_an_ellipse_where_least_squares_gives_a_hyperbola():
    t = torch.linspace(-1, 1, 20, dtype=torch.float64)
    Q, _, was_constrained = fit_quadric(torch.cat([torch.stack([s * t.cosh(), t.sinh()], 1) for s in (1, -1)]))
    assert was_constrained and torch.linalg.eigvalsh(Q)[0] > 0
    # With the second curvature held at its floor of 0.05, the first has a closed form.
    best = ((1 - 0.05 * t.sinh() ** 2) * t.cosh() ** 2).sum() / (t.cosh() ** 4).sum()
    assert torch.allclose(Q, torch.diag(torch.stack([best, best.new_tensor(0.05)])), atol=1e-3)


def test_the_error_falls_once_outputs_outnumber_unknowns():
    result = run("ellipse.extract", width=12, steps=5, timed_up_to=12)
    errors, cost = result.tables["errors"].set_index("outputs")["axis_error"], result.tables["cost"]
    assert errors[errors.index < Ellipse.unknowns(12)].min() > 1e-2 and errors.iloc[-1] < 1e-4
    assert result.metrics["covariance_axis_error"] > 0.05
    assert cost["extrapolated"].tolist() == (cost["width"] > 12).tolist()


def test_what_cannot_be_extracted_is_refused(tmp_path):
    with pytest.raises(CutawayError, match="limit is a width of 96"):
        run("ellipse.extract", model=save_tiny(tmp_path, hidden_size=128, num_hidden_layers=1))
    with pytest.raises(CutawayError, match="no plane"):
        recover_ellipse(np.random.default_rng(0).normal(size=(200, 300)))


def test_the_ellipse_catches_an_edited_vector_and_only_the_log_a_replay(tiny_model):
    result = run("ellipse.verify", model=tiny_model, tokens=8, position=3)
    cases, tokens = result.tables["cases"], result.tables["tokens"]
    assert cases["passes_ellipse"].tolist() == [True, False, True, True, True]
    assert cases["passes_log"].tolist() == [True, False, False, False, False]
    assert tokens.loc[~tokens["accepted"], "position"].tolist() == [3]
    with pytest.raises(CutawayError, match="Lower it"):
        run("ellipse.verify", model=tiny_model, tokens=2)


def test_a_signed_message_holds_the_models_outputs_in_order(tiny_model):
    message = sign(tiny_model, "Two loaves", tokens=6)
    whole = outputs_after(load_language_model(tiny_model), torch.tensor(message.prompt_ids + message.ids))
    assert np.allclose(message.logprobs, whole[-7:-1], atol=1e-4)
    reversed_ = replace(message, ids=message.ids[::-1], logprobs=message.logprobs[::-1])
    table = verify(key_of(tiny_model), reversed_, set(message.digests()))
    assert table["accepted"].all() and not table["logged"].any()


def test_a_model_cannot_forge_itself(tiny_model):
    with pytest.raises(CutawayError, match="Give the forger another model"):
        run("ellipse.forge", model=tiny_model, source=tiny_model, outputs=8)
