"""Steering, guidance and rewards, against the exact tilted mixture and brute force."""

import math

import pytest
import torch
from scipy.spatial import Delaunay
from torch.testing import assert_close

from cutaway.engine import CutawayError
from cutaway.engine.methods.glass import Sampler, colour_reward, steer
from cutaway.engine.methods.glass.lab.comparison import Counted, SlicedWasserstein, diversity
from cutaway.engine.methods.glass.lab.data import Mixture, inside_region, near_point, ring
from cutaway.engine.methods.glass.steering import best_of, guided, systematic_resample

TARGET = torch.tensor([0.0, -2.0])
REWARD = near_point(TARGET, 0.7)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("beta", [0, 1])
def test_weighted_particles_follow_the_tilted_law(beta, generator):
    noise = torch.randn(20_000, 2, generator=generator)
    search = steer(Sampler("glass", 10, 10), ring(), noise, REWARD, beta=beta, generator=generator)
    drawn = search.particles[0, systematic_resample(search.weights, generator)[0]]
    t = 1 / (1 + 0.7)  # tilting by that reward is the posterior after one noisy look
    assert (
        SlicedWasserstein((ring().posterior(t * TARGET, t) if beta else ring()).sample, 20_000, generator).error(drawn)
        < 0.03
    )


def test_steering_costs_what_best_of_n_does_and_needs_a_random_sampler(generator):
    noise, earned = torch.randn(300 * 8, 2, generator=generator), {}
    for name, search, sampler in (("glass", steer, "glass"), ("ode", steer, "ode"), ("best", best_of, "ode")):
        denoise = Counted(ring())
        found = search(Sampler(sampler, 5, 4), denoise, noise, REWARD, particles=8, generator=generator)
        assert denoise.calls == len(noise) * 20
        assert_close(REWARD(found.best), found.rewards.amax(-1))
        earned[name] = found.rewards.amax(-1)
    assert (earned["ode"] <= earned["best"] + 1e-4).all()
    assert earned["glass"].mean() > earned["best"].mean() + 2


def test_resampling_gives_each_particle_its_share_of_children(generator):
    weights = (3 * torch.randn(200, 7, generator=generator)).softmax(-1)
    children = torch.nn.functional.one_hot(systematic_resample(weights, generator), 7).sum(1)
    assert ((children - 7 * weights).abs() < 1).all()


def test_guidance_by_a_linear_reward_is_the_tilted_gaussians_denoiser(generator):
    slope, x = torch.tensor([1.0, -2.0]), torch.randn(5, 2, generator=generator)
    plain, tilted = (Mixture(mean[None], torch.zeros(1), 0.5) for mean in (torch.zeros(2), 3 * 0.5 * slope))
    assert_close(guided(plain, lambda z: z @ slope, 3)(x, 0.4), tilted(x, 0.4))
    with pytest.raises(CutawayError, match="differentiate"):
        guided(plain, lambda z: z.detach().numpy()[:, 0])(x, 0.4)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_region_rewards_its_inside(backwards, generator):
    corners = torch.tensor([[0.0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2], [0, 0]])  # an L, closed by hand
    reward = inside_region(corners.flip(0) if backwards else corners, 1.0)
    z = 4 * torch.rand(500, 2, generator=generator) - 1
    arms = [Delaunay([[0, 0], [x, 0], [x, y], [0, y]]).find_simplex(z) >= 0 for x, y in ((2, 1), (1, 2))]
    assert (reward(z) == 0).tolist() == (arms[0] | arms[1]).tolist()
    assert reward(torch.tensor([[3.0, 0.5], [-3, -4]])).tolist() == [-0.5, -12.5]


def test_a_colour_scores_highest_on_itself():
    swatches = torch.tensor([[1.0, 0, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0]])[:, :, None, None]
    assert colour_reward("red")(swatches).tolist() == pytest.approx([1, -0.5, 0, 0], abs=1e-6)
    assert [int(colour_reward(name)(swatches).argmax()) for name in ("#00f", " White", "black")] == [1, 2, 3]
    with pytest.raises(CutawayError, match="not a colour"):
        colour_reward("reddish")


def test_diversity_is_the_gap_between_two_particles(generator):
    particles = torch.randn(1, 6, 3, generator=generator)
    assert_close(diversity(particles)[0], (torch.pdist(particles[0]).square().mean() / 3).sqrt())


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda z: z[:, 0].log(), "returned NaN for"),
        (lambda z: [-math.inf] * len(z), "weights would collapse"),
        (lambda z: 1e38 + 0 * z[:, 0], "weights collapsed"),
        (lambda z: z.sum(), "1 values for 8 samples"),
        (lambda z: None, "returned a NoneType"),
        (lambda z: z[:, 5], "reward failed on a tensor of shape"),
    ],
)
def test_a_bad_reward_is_explained(reward, message, generator):
    with pytest.raises(CutawayError, match=message):
        steer(Sampler(), ring(), torch.randn(8, 2, generator=generator), reward, beta=10, generator=generator)


def test_collapsed_weights_are_reported(generator):
    noise = torch.randn(80, 2, generator=generator)
    gentle, harsh = (
        steer(Sampler(), ring(), noise, REWARD, beta=b, particles=8, generator=generator) for b in (0.1, 1e6)
    )
    assert gentle.collapse() is None
    assert "collapsed after transition 1: 1.0 of 8" in harsh.collapse()
    assert harsh.best.isfinite().all()
