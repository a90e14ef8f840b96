import numpy as np
import pytest
import torch
from torch import nn

from cutaway.engine.errors import Cancelled, CutawayError
from cutaway.engine.progress import Progress
from cutaway.engine.training.loop import batches, seeded, train


def regression(device="cpu"):
    with seeded(0):
        line, x, y = nn.Linear(3, 1, bias=False).to(device), torch.randn(50, 3), torch.randn(50, 1)
    x, y = x.to(device), y.to(device)
    return line, lambda _step: (line(x) - y).square().mean(), torch.linalg.lstsq(x, y).solution.T


def test_it_reaches_the_least_squares_solution():
    line, loss, solution = regression()
    losses = train(line, loss, steps=300, learning_rate=0.05)
    assert torch.allclose(line.weight, solution, atol=1e-4)
    assert losses.shape == (300,) and not line.training and line.weight.grad is None


def test_a_given_optimizer_takes_plain_gradient_steps():
    line, _, _ = regression()
    before = line.weight.detach().clone()
    descent = torch.optim.SGD(line.parameters(), lr=0.5)
    train(line, lambda _: line.weight.sum(), steps=4, optimizer=descent, schedule="constant", clip=None)
    assert torch.allclose(line.weight, before - 2)


def test_the_seed_fixes_the_noise_and_spares_the_callers_random_state():
    def losses(seed):
        line, _, _ = regression()
        return train(line, lambda _: line(torch.randn(4, 3)).square().mean(), steps=5, seed=seed)

    state = torch.get_rng_state()
    assert np.array_equal(losses(1), losses(1)) and not np.array_equal(losses(1), losses(2))
    assert torch.equal(state, torch.get_rng_state())


def test_the_curve_covers_every_step_and_cancel_stops_the_run():
    class Watcher(Progress):
        def __init__(self, last):
            self.points, self.steps, self.last = [], [], last

        def curve(self, name, x, y):
            self.points.append((x, y))

        def check(self):
            if len(self.steps) > self.last:
                raise Cancelled

    line, loss, _ = regression()
    watcher = Watcher(last=1000)
    losses = train(line, loss, steps=250, progress=watcher, after_step=watcher.steps.append)
    assert watcher.steps == list(range(250)) and watcher.points[-1][0] == 250
    assert watcher.points[0] == (3, pytest.approx(losses[:3].mean()))
    watcher = Watcher(last=6)
    with pytest.raises(Cancelled):
        train(line, loss, steps=10_000, progress=watcher, after_step=watcher.steps.append)
    assert len(watcher.steps) == 7 and not line.training


def test_divergence_names_its_step():
    line, loss, _ = regression()
    with pytest.raises(CutawayError, match=r"step 8 of 1,000.*learning rate"):
        train(line, lambda step: loss(step) * (torch.nan if step == 7 else 1), steps=1000)
    line, _, _ = regression()
    with pytest.raises(CutawayError, match="step 1 of 1"):  # a finite loss with no finite gradient
        train(line, lambda _: (line.weight * 0).sum().sqrt(), steps=1)


def test_an_epoch_of_batches_holds_each_row_once():
    stream = batches(rows=10, size=4, seed=0)
    first, second = (torch.cat([next(stream) for _ in range(3)]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(10)) and first != second


@pytest.mark.gpu
def test_cuda_trains_as_the_cpu_does():
    on_cpu, on_gpu = (train(*regression(device)[:2], steps=50) for device in ("cpu", "cuda"))
    assert np.allclose(on_cpu, on_gpu, rtol=1e-4)
