"""The consistency losses against their closed forms."""

import math

import pytest
import torch

from cutaway.engine import CutawayError
from cutaway.engine.methods.mlc import ConsistencyLoss, anchored_loss, singular_value_loss
from cutaway.engine.methods.mlc.lab.settings import FORMS
from cutaway.engine.methods.mlc.losses import singular_values


def states(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("m", [2, 6])
def test_identical_and_orthogonal_vectors(m):
    same = states(3, 1, 8).repeat(1, m, 1).requires_grad_()
    assert singular_value_loss(same, 0.5).item() == pytest.approx(math.log1p((m - 1) * math.exp(-2)), abs=1e-5)
    papers = singular_value_loss(same, 0.5, relative=False).item()
    assert papers == pytest.approx(math.log1p((m - 1) * math.exp(-2 * m**0.5)), abs=1e-5)
    assert singular_value_loss(torch.eye(m, 8)[None]).item() == pytest.approx(math.log(m))
    assert torch.autograd.grad(singular_value_loss(same), same)[0].isfinite().all()


@pytest.mark.parametrize("cosine", [-0.6, 0.0, 0.8])
def test_two_vectors_at_a_known_angle(cosine):
    pair = torch.tensor([[[3.0, 0], [cosine, math.sqrt(1 - cosine**2)]]])
    assert singular_values(pair)[0].tolist() == pytest.approx([(1 + abs(cosine)) ** 0.5, (1 - abs(cosine)) ** 0.5])
    assert anchored_loss(pair, centre=False).item() == pytest.approx(1 - cosine)


def test_order_rotation_and_sign_change_nothing():
    given = states(4, 5, 8)
    changed = given[:, [3, 0, 4, 1, 2]] @ torch.linalg.qr(states(8, 8)).Q * torch.tensor([1, -1, 2, 1, 1])[:, None]
    assert singular_value_loss(changed).item() == pytest.approx(singular_value_loss(given).item(), rel=1e-5)


def test_the_anchor_takes_no_gradient_and_centring_removes_a_shared_offset():
    given = states(4, 3, 8).requires_grad_()
    gradient = torch.autograd.grad(anchored_loss(given), given)[0]
    assert not gradient[:, 0].any() and gradient[:, 1:].all()
    assert anchored_loss(given + 50).item() == pytest.approx(anchored_loss(given).item(), abs=1e-4)
    assert anchored_loss(given + 50, centre=False) < 0.01


@pytest.mark.parametrize("form", FORMS)
def test_a_form_takes_any_precision_passes_a_nan_on_and_names_a_wrong_shape(form):
    loss = ConsistencyLoss(form, 8)
    assert loss(states(4, 3, 8).bfloat16()).item() == pytest.approx(loss(states(4, 3, 8)).item(), abs=0.02)
    assert loss(states(4, 3, 8) * math.nan).isnan()
    assert bool(list(loss.parameters())) == (form == "published")
    with pytest.raises(CutawayError, match="prompts, languages, width"):
        loss(states(4, 8))
