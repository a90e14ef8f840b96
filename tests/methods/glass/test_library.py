"""GLASS on a caller's own denoiser and pipeline, with no store. Standard normal data has every law in closed form."""

import pytest
import torch

from cutaway.engine.methods.glass import Sampler, best_of, colour_reward, estimate_value, generate, steer
from tests.methods.glass.tiny_pipelines import build

pytestmark = pytest.mark.usefixtures("no_store")


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def denoise(x, t):
    return t * x / (t**2 + (1 - t) ** 2)


def first(z):
    return z[:, 0]


def test_posterior_draws_and_their_value_are_the_gaussians(generator):
    mean, variance = 0.3 / 0.58, 0.49 / 0.58
    draws = Sampler(steps=1, inner_steps=30).posterior(denoise, torch.ones(20_000, 1), 0.3, generator)
    assert (float(draws.mean()), float(draws.var())) == pytest.approx((mean, variance), abs=0.03)
    assert float(estimate_value(first, draws)) == pytest.approx(mean + variance / 2, abs=0.04)


def test_steering_tilts_the_law_and_beats_best_of_n(generator):
    noise, sampler = torch.randn(16_000, 1, generator=generator), Sampler()
    search = steer(sampler, denoise, noise, first, beta=1, generator=generator)
    assert float((search.weights * search.rewards).sum()) == pytest.approx(1, abs=0.07)  # N(0, 1) exp(z) is N(1, 1)
    steered = steer(sampler, denoise, noise, first, beta=5, particles=8, generator=generator)
    plain = best_of(sampler, denoise, noise, first, particles=8, generator=generator)
    assert steered.best.mean() > plain.best.mean() + 0.5


@pytest.mark.parametrize("name", ["glass", "ode", "sde", "ancestral"])
def test_model_times_are_those_that_the_denoiser_is_given(name, generator):
    asked, sampler = [], Sampler(name, inner_steps=4)
    sampler.transition(lambda x, t: asked.append(t) or denoise(x, t), torch.ones(1, 1), 0.2, 0.6, generator)
    assert asked == pytest.approx(sampler.model_times(0.2, 0.6))


def test_a_pipeline_is_steered_the_same_way_from_one_seed():
    pipeline, _ = build("ddpm")
    one, again, other = (
        generate(pipeline, reward=colour_reward("red"), steps=2, inner_steps=1, particles=2, seed=seed)
        for seed in (0, 0, 1)
    )
    assert one == again != other and one[0].size == (8, 8)
