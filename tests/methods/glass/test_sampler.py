"""The samplers against the paper's matrix form, closed forms and diffusers' own DDIM."""

import math

import pytest
import torch
from diffusers import DDIMScheduler
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Normal
from torch.testing import assert_close

from cutaway.engine import CutawayError
from cutaway.engine.methods.glass import Sampler, from_velocity
from cutaway.engine.methods.glass.lab.comparison import Counted, SlicedWasserstein
from cutaway.engine.methods.glass.lab.data import Mixture, near_point, ring
from cutaway.engine.methods.glass.steps import ddpm_rho

SAMPLERS = ("glass", "ode", "sde", "ancestral", "sde2")
RING = Mixture(ring().means.double(), ring().log_weights.double(), 0.04)
STATE = torch.tensor([0.3, -0.2], dtype=torch.float64)


def seed(number=0):
    return torch.Generator().manual_seed(number)


def normal(*shape, number=0):
    return torch.randn(shape, generator=seed(number), dtype=torch.float64)


def matrix_form(denoise, x, t, t_next, rho, inner_steps, noise):
    """Algorithm 1 with its 2 × 2 covariance, and Euler steps in the inner time s."""
    gamma = rho * (1 - t_next) / (1 - t)
    alpha, sigma = t_next - gamma * t, (1 - t_next) * math.sqrt(1 - rho**2)
    inner = gamma * x + noise
    for m in range(inner_steps):
        s = m / inner_steps
        alpha_s, sigma_s, outer = s * alpha, 1 - s + s * sigma, (1 - t) ** 2
        mu = x.new_tensor([t, alpha_s + gamma * t])
        weights = x.new_tensor([[outer, gamma * outer], [gamma * outer, sigma_s**2 + gamma**2 * outer]]).inverse() @ mu
        if m:
            t_star = 1 / (1 + float(weights @ mu) ** -0.5)
            denoised = denoise(t_star * (weights[0] * x + weights[1] * inner) / (weights @ mu), t_star)
        else:
            denoised = denoise(x, t)
        w1 = (sigma - 1) / sigma_s
        inner = inner + (w1 * inner + (alpha - alpha_s * w1) * denoised - gamma * w1 * x) / inner_steps
    return inner


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(0, 0.9), st.floats(0.05, 1), st.floats(-1, 1), st.integers(1, 9))
def test_the_short_form_equals_the_papers_matrix_form(t, share, rho, inner_steps):
    x, t_next = normal(5, 2, number=1), min(1.0, t + share * (1 - t))
    short = Sampler("glass", 1, inner_steps, rho, order=1).transition(RING, x, t, t_next, seed())
    assert_close(short, matrix_form(RING, x, t, t_next, rho, inner_steps, normal(5, 2)))


@pytest.mark.parametrize("rho", [-1, -0.5, 0, 0.4, 1])
def test_a_transition_on_a_gaussian_has_the_closed_form_law(rho):
    t, t_next, mean, variance = 0.3, 0.7, 1.5, 0.5
    gaussian = Mixture(torch.full((1, 1), mean).double(), torch.zeros(1).double(), variance)
    # The two states are jointly Gaussian, so the later one is a linear regression on the earlier.
    own, later = (time**2 * variance + (1 - time) ** 2 for time in (t, t_next))
    between = t * t_next * variance + rho * (1 - t) * (1 - t_next)

    drawn = Sampler("glass", 1, 200, rho).transition(gaussian, torch.full((50, 1), 0.2).double(), t, t_next, seed())

    expected = t_next * mean + between / own * (0.2 - t * mean) + math.sqrt(later - between**2 / own) * normal(50, 1)
    assert_close(drawn, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "rho", "eta"), [("glass", 1, 0), ("glass", "ddpm", 1), ("ode", 0, 0), ("ancestral", 0, 1)]
)
def test_one_inner_step_is_ddim(name, rho, eta):
    scheduler = DDIMScheduler(clip_sample=False)
    scheduler.set_timesteps(10)
    (alpha, sigma), (alpha_next, sigma_next) = (
        (float(kept.sqrt()), float((1 - kept).sqrt())) for kept in scheduler.alphas_cumprod[[500, 400]]
    )
    t, t_next = alpha / (alpha + sigma), alpha_next / (alpha_next + sigma_next)
    x = normal(6, 2, number=1)
    epsilon = (x - alpha * RING(x / (alpha + sigma), t)) / sigma

    ours = Sampler(name, 1, 1, rho).transition(RING, x / (alpha + sigma), t, t_next, seed())

    theirs = scheduler.step(epsilon, 500, x, eta=eta, variance_noise=normal(6, 2)).prev_sample
    assert_close(ours * (alpha_next + sigma_next), theirs, atol=1e-5, rtol=0)


def test_ddpms_rho_gives_the_reversal_of_the_forward_noising():
    t, t_next, line = 0.3, 0.6, Mixture(torch.tensor([[-1.0], [2.0]]).double(), torch.tensor([0.0, 1.0]).double(), 0.1)
    later = torch.linspace(-4, 4, 401, dtype=torch.float64)[:, None]
    marginal = Mixture(t_next * line.means, line.log_weights, t_next**2 * 0.1 + (1 - t_next) ** 2).density(later)
    forward = Normal(t / t_next * later[:, 0], math.sqrt((1 - t) ** 2 - (t / t_next * (1 - t_next)) ** 2))
    by_bayes = marginal * forward.log_prob(STATE[0]).exp()

    law = line.transition(STATE[:1], t, t_next, ddpm_rho(t, t_next)).density(later)

    assert_close(law / law.sum(), by_bayes / by_bayes.sum())


@pytest.mark.parametrize(
    ("name", "rho"), [*(("glass", r) for r in ("ddpm", 0, 0.4, 1)), ("sde", 0), ("ancestral", 0), ("sde2", 0)]
)
def test_many_calls_reach_the_exact_transition_of_a_mixture(name, rho):
    sampler, generator = Sampler(name, 1, 64, rho), seed()
    law = RING.transition(STATE, 0.2, 0.6, sampler.correlation(0.2, 0.6))
    drawn = sampler.transition(RING, STATE.expand(20_000, 2), 0.2, 0.6, generator)
    assert SlicedWasserstein(law.sample, 20_000, generator).error(drawn) < (0.02 if name == "glass" else 0.03)


def test_one_transition_from_noise_is_plain_flow_matching():
    glass = Sampler("glass", 1, 12, order=1).sample(RING, torch.zeros(9, 2).double(), seed())
    assert_close(glass, Sampler("ode", 1, 12).sample(RING, normal(9, 2)))


@pytest.mark.parametrize("order", [1, 2])
def test_the_error_falls_at_the_stated_order(order):
    def run(calls, order):
        return Sampler("glass", 1, calls, order=order).transition(RING, normal(50, 2, number=1), 0.2, 0.6, seed())

    exact = run(500, 2)
    coarse, fine = ((run(calls, order) - exact).abs().mean() for calls in (20, 40))
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.2)


def test_the_mixtures_denoiser_and_value_match_quadrature():
    line = torch.linspace(-4, 4, 161, dtype=torch.float64)
    z, target = torch.cartesian_prod(line, line), STATE.new_tensor([0, -2])
    weights = RING.density(z) * Normal(0.4 * z, 0.6).log_prob(STATE).sum(-1).exp()
    weights /= weights.sum()
    value = (weights @ near_point(target, 2.0)(z).exp()).log()

    assert_close(RING(STATE[None], 0.4)[0], weights @ z)
    assert_close(RING.posterior(STATE, 0.4).value(target, 2.0), value)
    estimate = Sampler("glass", 1, 16).value(RING, STATE[None], 0.4, near_point(target, 2.0), 5000, seed())
    assert float(estimate) == pytest.approx(float(value), abs=0.03)


def test_a_posterior_in_several_transitions_is_still_the_posterior():
    drawn = Sampler("glass", 4, 8, rho=1).posterior(RING, STATE.expand(10_000, 2), 0.4, seed())
    assert SlicedWasserstein(RING.posterior(STATE, 0.4).sample, 10_000, seed(1)).error(drawn) < 0.04


def test_the_sliced_distance_is_the_mean_of_scipys():
    from scipy.stats import wasserstein_distance

    exact, mine = RING.sample(400, seed()), normal(100, 2)
    angles = [STATE.new_tensor([math.cos(n * math.pi / 32), math.sin(n * math.pi / 32)]) for n in range(32)]
    expected = sum(wasserstein_distance(exact @ angle, mine @ angle) for angle in angles) / 32
    assert SlicedWasserstein(RING.sample, 100, seed()).error(mine) == pytest.approx(expected)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_users_velocity_model_of_any_shape_is_sampled_and_counted(name):
    def velocity(x, t):  # of data that is N(3, 1) in every coordinate
        return 3 + (2 * t - 1) * (x - 3 * t) / (t**2 + (1 - t) ** 2)

    denoise = Counted(from_velocity(velocity))
    z = Sampler(name, 6, 20).sample(denoise, normal(500, 2, 3, number=1), seed())
    assert denoise.calls == 500 * 120
    assert (float(z.mean()), float(z.std())) == pytest.approx((3, 1), abs=0.07)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"rho": 1.01}, "correlation"),
        ({"rho": math.nan}, "correlation"),
        ({"steps": 0}, "1 or more"),
        ({"inner_steps": 2.5}, "whole number"),
        ({"name": "glas"}, "Did you mean 'glass'"),
        ({"order": 3}, "Euler"),
        ({"clock": (1.0, 0.0)}, "must rise"),
    ],
)
def test_bad_settings_are_refused(bad, message):
    with pytest.raises(CutawayError, match=message):
        Sampler(**bad)


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize(
    ("denoise", "message"),
    [(lambda x, t: x * math.nan if t > 0.9 else x, "NaN"), (lambda x, t: x[:, :1], "shaped like x")],
)
def test_a_broken_denoiser_is_named(name, denoise, message):
    with pytest.raises(CutawayError, match=message):
        Sampler(name).sample(denoise, normal(3, 2))


def test_settings_under_which_samples_collapse_are_refused():
    with pytest.raises(CutawayError, match="collapse"):
        Sampler(steps=11, inner_steps=1, rho=-1).sample(lambda x, t: x, torch.zeros(1, 1))
    sampler, random = Sampler(steps=11, inner_steps=6, rho=-1), torch.Generator().manual_seed(0)
    samples = sampler.sample(
        lambda x, t: x * t / (t**2 + (1 - t) ** 2), torch.randn(20_000, 1, generator=random), random
    )
    assert float(samples.std()) == pytest.approx(sampler._spread(), rel=0.02)


def test_the_second_order_sde_is_diffusers_sde_dpm_solver():
    from diffusers import DPMSolverMultistepScheduler

    scheduler = DPMSolverMultistepScheduler(algorithm_type="sde-dpmsolver++", prediction_type="sample")
    scheduler.set_timesteps(6)
    clock = (1 / (1 + scheduler.sigmas.double())).tolist()
    noise, generator = normal(50, 2).float(), seed()
    x, model = noise, ring()
    for timestep, t in zip(scheduler.timesteps, clock, strict=False):
        x = scheduler.step(model(x * math.hypot(t, 1 - t), t), timestep, x, generator=generator).prev_sample
    ours = Sampler("sde2", 3, 2, clock=clock).sample(model, noise, seed())
    torch.testing.assert_close(ours, x, atol=1e-3, rtol=0)
