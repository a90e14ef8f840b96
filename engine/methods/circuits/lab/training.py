"""circuits.train: the lab's own set of models, over several seeds, and what each way of training did to the edges."""

import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.circuits.lab import survey
from cutaway.engine.methods.circuits.lab.arms import Trainer
from cutaway.engine.methods.circuits.lab.settings import ARMS, SUMS, TrainSettings
from cutaway.engine.methods.circuits.lab.tasks import Task, make_task
from cutaway.engine.methods.circuits.stream import Stream
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.reward import share_won
from cutaway.engine.training.rollouts import answer_log_probs
from cutaway.engine.training.texts import Texts
from cutaway.engine.training.tiny_models import new_language_model, save_language_model, train_tokenizer
from cutaway.engine.training.tunable import Tunable, make_tunable

_TINY = {
    **{"seeds": 1, "sft_steps": 1500, "steps": 100, "batch": 128, "group": 8, "passes": 2, "max_tokens": 4},
    **{"sft_learning_rate": 2e-3, "learning_rate": 2e-4, "dpo_beta": 0.5, "samples": 200},
}
_PRETRAINED = {
    **{"seeds": 1, "sft_steps": 60, "steps": 60, "batch": 8, "group": 4, "passes": 1, "max_tokens": 24},
    **{"sft_learning_rate": 1e-3, "learning_rate": 3e-4, "dpo_beta": 0.1, "samples": 100},
}


def train(given: TrainSettings, progress: Progress) -> Output:
    if given.model is None and given.data != SUMS:
        make_task(given.data, given.seed)  # a fault in the file comes first, or naming a model would not help
        raise CutawayError("The tiny model learns the sums alone. Name a model to train on your own data.")
    usual: dict[str, Any] = _TINY if given.model is None else _PRETRAINED
    if given.model is not None and not given.lora_rank:
        usual = usual | {"sft_learning_rate": 5e-5, "learning_rate": 1e-5}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    outputs = [_one_seed(plan, (plan.seed + number) % 2**32, not number, progress) for number in range(plan.seeds)]

    output = outputs[0]
    statistics, effects = (pd.concat([each.tables[n] for each in outputs]) for n in ("statistics", "effects"))
    if plan.seeds > 1:
        ratios = effects.groupby(["model", "statistic"], sort=False)["ratio"]
        rows = [(*key, *mean_interval(each)) if each.notna().all() else key for key, each in ratios]
        output.tables["seeds"] = effects.reset_index(drop=True)
        effects = pd.DataFrame(rows, columns=effects.columns)
    output.tables |= {"statistics": statistics.reset_index(drop=True), "effects": effects}
    means = statistics.drop(columns="seed").groupby("model", sort=False).mean()
    output.metrics |= {f"{name}_{column}": value for (name, column), value in means.stack().dropna().items()}
    if plan.seeds > 1:
        output.metrics |= _online_gains(statistics)
    output.details |= {name: getattr(plan, name) for name in usual}
    output.warnings = list(dict.fromkeys(warning for each in outputs for warning in each.warnings))
    return output


def _one_seed(plan: Any, seed: int, is_kept: bool, progress: Progress) -> Output:
    task, tunable = make_task(plan.data, seed), _start(plan, seed, progress)
    Stream(tunable.model)  # refuses a model that it cannot trace, before any training
    texts = Texts(tunable.model, plan.max_tokens, "" if plan.data == SUMS else None)
    trainer = Trainer(tunable.model, texts, task, plan, seed, progress)
    warnings = task.notes + trainer.sft()
    models = {"sft": _frozen(tunable, plan)}
    for arm in ARMS:
        tunable.rewind(models["sft"])
        warnings += getattr(trainer, arm)(models["sft"])
        models[arm] = _frozen(tunable, plan)

    prompts, subjects, held_out = list(task.test["prompt"]), dict[str, survey.Subject](), {}
    for name, model in models.items():
        progress.stage("Answering the held-out prompts", len(subjects), len(models))
        answers = texts.draw(model, prompts, 0, progress)
        held_out[name], rewards = _held_out(model, texts, task, texts.read(answers))
        right = rewards > 0 if plan.only_right and not task.has_pairs else None
        subjects[name] = survey.Subject(model, texts.contexts(prompts), answers, right)
    rows, subjects, notes = survey.choose_samples(subjects, plan.samples, plan.share)
    output = survey.survey(subjects, [prompts[row] for row in rows], seed, progress)
    scores = pd.DataFrame.from_dict(held_out | {"sharpened": held_out["sft"]}, orient="index")
    statistics = pd.DataFrame(output.tables["statistics"]).join(scores, on="model")
    output.tables["statistics"] = statistics.assign(seed=seed)[["seed", *statistics]]
    if is_kept:
        samples = 100 if plan.model is None else survey.FEWEST_SAMPLES
        survey.check_by_removal(output, "sft", subjects["sft"], plan.removals, samples, progress)
        output.artifact = "grpo"
        for name, model in models.items():
            is_tiny = plan.model is None
            output.files[name] = partial(_save_half, model) if is_tiny else partial(tunable.save, snapshot=model)
    output.warnings, output.provenance = warnings + texts.notes + notes, tunable.model.provenance
    return output


def _start(plan: Any, seed: int, progress: Progress) -> Tunable:
    if plan.model is not None:
        options = {"device": plan.device, "dtype": plan.dtype, "seed": seed}
        return make_tunable(plan.model, lora_rank=plan.lora_rank, progress=progress, **options)
    shape: dict[str, Any] = {"layers": 3, "num_attention_heads": 4, "n_inner": 96, "tie_word_embeddings": True}
    shape |= {"context": 64 + plan.max_tokens, "activation_function": "gelu"}
    model = new_language_model(train_tokenizer(["0"], 257), 48, family="gpt2", seed=seed, device=plan.device, **shape)
    return make_tunable(model, lora_rank=0)


def _frozen(tunable: Tunable, plan: Any) -> LanguageModel:
    """A tiny model is stored in 16 bits. It is rounded now, so that what is measured is what is stored."""
    model = tunable.snapshot()
    if plan.model is None:
        model.network.half().float()
    return model


def _save_half(model: LanguageModel, folder: Path) -> None:
    save_language_model(replace(model, network=copy.deepcopy(model.network).half()), folder)


def _held_out(model: LanguageModel, texts: Texts, task: Task, said: list[str]) -> tuple[dict[str, float], np.ndarray]:
    """Its figures on the held-out prompts, and each answer's reward."""
    prompts = list(task.test["prompt"])
    rewards = task.reward(prompts, said)
    if task.examiner is None:
        return {"accuracy": float(rewards.mean())}, rewards
    contexts, likelihoods = texts.contexts(prompts), []
    for side in ("answer", "rejected"):
        answers = texts.answers(list(task.test[side]))
        with model.in_use():
            sums = [answer_log_probs(model, contexts[part], answers[part]).sum(1) for part in texts.parts(len(prompts))]
        likelihoods.append(np.concatenate([each.cpu().numpy() for each in sums]).round(3))
    figures = {"reward": float(rewards.mean()), "examiner_reward": float(task.examiner(prompts, said).mean())}
    return figures | {"pair_accuracy": share_won(*likelihoods)}, rewards


def _online_gains(statistics: pd.DataFrame) -> dict[str, float]:
    """The paper's two effects: the mean of PPO and GRPO, less the SFT model, with an interval over the seeds."""
    metrics: dict[str, float] = {}
    for name in ("intensity", "complexity"):
        table = statistics.pivot(index="seed", columns="model", values=name)
        online = table[["ppo", "grpo"]].mean(axis=1)
        metrics |= {f"online_{name}": online.mean(), **mean_interval(online - table["sft"]).as_metrics(f"{name}_gain")}
    return metrics
