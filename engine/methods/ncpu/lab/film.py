"""What a run keeps for its page: the embedding and the pseudo-labels over the epochs."""

import numpy as np
import torch

from cutaway.engine.methods.ncpu.lab.training import Trainer

MOST_SHOWN = 3000
_FRAMES = 20


class Film:
    """Pass it as `after_epoch`.

    The maps show the backbone's output, since the pair loss's own vectors collapse to two points. The last two points
    of a map stand for the positive and the negative prototype: each is the centre of the rows that it votes for.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        random = np.random.default_rng(trainer.settings.seed)
        self.sample = np.sort(random.permutation(len(trainer.x))[:MOST_SHOWN])
        self._epochs = np.ceil(trainer.epochs * np.linspace(0, 1, _FRAMES) ** 1.5).clip(min=1)  # early ones move most
        self._frames: list[dict[str, np.ndarray]] = []

    def __call__(self, epoch: int) -> None:
        if epoch not in self._epochs:
            return
        network, labels, x = self._trainer.network, self._trainer.labels, self._trainer.x[self.sample]
        embedded, votes = network.backbone(x), (network.online(x) @ labels.prototypes.T).argmax(1)
        centres = [embedded[votes == side].mean(0, keepdim=True) for side in (0, 1)]  # NaN while one has no votes
        points = torch.cat([embedded, *centres]).cpu().numpy()
        points -= points[:-2].mean(0)
        flat = points @ np.linalg.eigh(points[:-2].T @ points[:-2])[1][:, :-3:-1]
        flat -= (flat[:-2].max(0) + flat[:-2].min(0)) / 2
        flat /= np.maximum(flat[:-2].max(0), 1e-12)
        if self._frames:  # a principal axis has no sign, and must not flip between frames
            flat *= np.where(((flat[:-2] - flat[:-2].mean(0)) * self._frames[-1]["maps"][:-2]).sum(0) < 0, -1, 1)
        self._frames.append(
            {
                "epochs": np.array(epoch),
                "maps": flat.astype(np.float16),
                "stored": labels.stored[self.sample].half().cpu().numpy(),
                "gated": labels.gated[self.sample].cpu().numpy(),
                "probabilities": network(x)[:, 0].exp().half().cpu().numpy(),
            }
        )

    def arrays(self) -> dict[str, np.ndarray]:
        stacked = {name: np.stack([frame[name] for frame in self._frames]) for name in self._frames[0]}
        return stacked | {"sample": self.sample.astype(np.int32)}
