"""Tiny stand-ins for a base and an instruct model. They show the mechanism, and say nothing about real ones."""

from dataclasses import replace
from random import Random
from typing import Any

from torch import Tensor

from cutaway.engine.methods.spectrum.episodes import Format, output_loss, training_episode
from cutaway.engine.methods.spectrum.tasks import Item, Source, Task
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.training.tiny_models import new_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable
from cutaway.engine.training.tuning import tune

_BATCH = 16


def stand_ins(
    source: Source, steps: int, most_tokens: int, seed: int, device: str, progress: Progress
) -> tuple[Tunable, LanguageModel, list[str]]:
    """A model that always gives the likeliest output, and its earlier self, which knew only the format."""
    random = Random(f"words {seed}")
    tasks = [source.draw(random) for _ in range(300)]
    texts = [f"Description: {t.descriptions[0]}\nInput: Output: {' '.join(t.items[0].options)}\nOutput:" for t in tasks]
    model = new_language_model(train_tokenizer(texts, 1000), 48, context=2048, seed=seed, device=device)
    tunable = make_tunable(model, lora_rank=0)
    form = Format(tunable.model)

    def teach(role: str, count: int) -> list[str]:
        def loss(step: int) -> Tensor:
            draw = Random(f"{seed} {role} {step}")
            tasks = [_distorted(source.draw(draw), role) for _ in range(_BATCH)]
            return output_loss(tunable.model, [training_episode(form, t, draw, most_tokens, 0.2) for t in tasks])

        options: dict[str, Any] = {"stage": f"Making the {role} stand-in", "curve": None, "progress": progress}
        return tune(tunable.model.network, loss, steps=count, learning_rate=5e-3, seed=seed, **options).warnings

    warnings = teach("base", max(1, steps // 10))
    base = tunable.snapshot()
    warnings += teach("instruct", max(1, steps // 4))
    return tunable, base, warnings


def _distorted(task: Task, role: str) -> Task:
    """Every option equally often for the base model, and the likeliest alone for the instruct model."""

    def distort(item: Item) -> Item:
        top = item.options[item.shares.index(max(item.shares))]
        return Item.weighted({option: role == "base" or option == top for option in item.options}, item.input)

    return replace(task, items=tuple(map(distort, task.items)), samples=())
