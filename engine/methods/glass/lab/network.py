"""The small flow-matching network for 2-D points, and its file."""

import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.numpy import save_file
from torch import Tensor, nn

from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.methods.glass.lab.plane import Plane
from cutaway.engine.methods.glass.lab.sampler import from_velocity
from cutaway.engine.methods.glass.steps import Denoiser

_OCTAVES = 4
_PREFIX = "network."


class FlowNetwork(nn.Module):
    """Predicts the velocity z − ε. Sines of its inputs let so small a network draw thin shapes."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        widths = [3 * (1 + 2 * _OCTAVES), hidden, hidden, hidden]
        layers = [part for n in range(3) for part in (nn.Linear(widths[n], widths[n + 1]), nn.SiLU())]
        self.layers = nn.Sequential(*layers, nn.Linear(hidden, 2))

    def forward(self, x: Tensor, t: Tensor | float) -> Tensor:
        inputs = torch.cat([x, torch.as_tensor(t).to(x).expand(len(x), 1)], 1)
        angles = (inputs[:, :, None] * 2 ** torch.arange(_OCTAVES, device=x.device)).flatten(1)
        return self.layers(torch.cat([inputs, angles.sin(), angles.cos()], 1))


def save_flow(network: FlowNetwork, plane: Plane, path: Path) -> None:
    """The weights, with the distribution that they were trained on: it is the truth that errors are measured from."""
    weights = {_PREFIX + name: weight.cpu().numpy() for name, weight in network.state_dict().items()}
    save_file(weights | plane.to_arrays(), path, {"plane": json.dumps({"axes": plane.axes, "name": plane.name})})


def load_flow(path: Path, device: torch.device) -> Plane:
    try:
        with safe_open(path, framework="np") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            about = json.loads(file.metadata()["plane"])
        weights = {n.removeprefix(_PREFIX): torch.tensor(a) for n, a in arrays.items() if n.startswith(_PREFIX)}
        with torch.device("meta"):
            network = FlowNetwork(len(weights["layers.0.bias"]))
        network.load_state_dict(weights, assign=True)
        plane = Plane.from_arrays(arrays, about["axes"], about["name"], device)
    except Exception as error:
        raise CutawayError(
            f"{path.name} is not a network saved by glass.train ({first_line(error)}). "
            "Name such a run as run:ID, or the folder of a diffusers pipeline."
        ) from error
    plane.network = from_velocity(network.to(device).eval().requires_grad_(False))
    return plane


def load_denoiser(path: Path) -> Denoiser:
    """The trained `denoise(x, t)`, on the CPU. It works on the data standardised to mean 0 and deviation 1."""
    return load_flow(path, torch.device("cpu")).denoise
