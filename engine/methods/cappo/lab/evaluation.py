"""Every policy against the start, on fresh answers to held-out prompts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.cappo import reviews
from cutaway.engine.methods.cappo.lab.tasks import Task
from cutaway.engine.methods.cappo.measures import Gauge, threshold, variety
from cutaway.engine.methods.cappo.update import Arm
from cutaway.engine.models.language_model import LanguageModel
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.reward import share_won

START = Arm("start", "The start")
_HEADLINES = ("srr", "win_rate", "examiner_win_rate", "reward", "entropy", "kl", "self_bleu", "distinct_2", "valid")
_SHOWN = 12


def examine(gauge: Gauge, models: Mapping[Arm, LanguageModel], task: Task, plan: Any) -> Output:
    prompts, rows = list(islice(cycle(task.test_prompts), plan.samples)), []
    output, examples = Output(), pd.DataFrame({"prompt": prompts[:_SHOWN]})
    for temperature in dict.fromkeys(plan.temperatures):
        is_first = temperature == plan.temperatures[0]
        originals = gauge.texts.draw(gauge.reference, prompts, temperature, gauge.progress)
        rivals = gauge.texts.read(originals)
        judges = {"win_rate": task.reward} | ({"examiner_win_rate": task.examiner} if task.examiner else {})
        to_beat = {name: judge(prompts, rivals) for name, judge in judges.items()}
        support = pd.DataFrame({"prompt": prompts, "answer": rivals, "reward": to_beat["win_rate"]})
        kept, won = {}, {}
        for done, (arm, model) in enumerate({START: gauge.reference, **models}.items()):
            gauge.progress.stage(f"Measuring at temperature {temperature:g}", done, len(models) + 1)
            support[arm.name] = gauge.likelihoods(model, prompts, originals)
            kept[arm.name] = (support[arm.name] >= threshold(support["start"].to_numpy(), plan.quantile)).astype(float)
            answers = gauge.texts.draw(model, prompts, temperature, gauge.progress)
            said = gauge.texts.read(answers)
            scores = {name: judge(prompts, said) for name, judge in judges.items()}
            wins = {name: _wins(prompts, scores[name], to_beat[name]) for name in judges}
            row: dict[str, Any] = {"policy": arm.name, "title": arm.title, "temperature": temperature}
            row |= {"kl_weight": arm.kl_weight if arm.name.startswith("ppo") else np.nan}
            for name, values in {"srr": kept[arm.name], **wins}.items():
                row |= mean_interval(values).as_metrics(name)
            row |= {"reward": scores["win_rate"].mean(), **gauge.spread(model, prompts, answers), **variety(answers)}
            if task.has_grammar:
                row["valid"] = np.mean([reviews.is_valid(*pair) for pair in zip(prompts, said, strict=True)])
            rows.append(row)
            won[arm.name] = wins["win_rate"]
            if is_first and arm.name in ("start", "ppo", "cappo"):
                examples[arm.name] = said[:_SHOWN]
        if is_first:
            output.tables["support"], output.metrics = support, _metrics(pd.DataFrame(rows), kept, won, plan.form)
    output.tables = {"policies": pd.DataFrame(rows), **output.tables, "examples": examples}
    return output


def line_of_ppo(policies: pd.DataFrame, win_rate: float) -> float | None:
    """The most SRR that PPO keeps while winning at least this often, between its runs too. None if it never does."""
    line = policies[policies["kl_weight"].notna() | (policies["policy"] == "start")]
    points = line[["win_rate", "srr"]].to_numpy()
    enough, short = points[points[:, 0] >= win_rate], points[points[:, 0] < win_rate]
    between = [np.interp(win_rate, [low[0], high[0]], [low[1], high[1]]) for low in short for high in enough]
    return float(max([*enough[:, 1], *between])) if len(enough) else None


def _metrics(policies: pd.DataFrame, kept: Mapping[str, Any], won: Mapping[str, Any], form: str) -> dict[str, float]:
    table, metrics = policies.set_index("policy"), dict[str, float]()
    paper = "cappo" if form == "paper" else "cappo_paper"
    named = {name: name for name in ("start", "ppo", "controller", "cappo")} | {"cappo_paper": paper}
    for name, policy in named.items():
        if policy in table.index:
            metrics |= {f"{name}_{column}": table.loc[policy, column] for column in _HEADLINES if column in table}
    for prefix, policy in (("", "cappo"), ("paper_", paper)):
        if policy in table.index:
            metrics |= mean_interval(kept[policy] - kept["ppo"]).as_metrics(f"{prefix}srr_gain")
            metrics |= mean_interval(won[policy] - won["ppo"]).as_metrics(f"{prefix}win_gain")
            line = line_of_ppo(policies, table.loc[policy, "win_rate"])
            if line is not None and table["kl_weight"].count() > 1:
                metrics[f"{prefix}srr_above_line"] = table.loc[policy, "srr"] - line
    return metrics


def _wins(prompts: Sequence[str], rewards: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """Each answer meets every one of the start's answers to the same prompt."""
    rows = defaultdict(list)
    for row, prompt in enumerate(prompts):
        rows[prompt].append(row)
    return np.array([share_won(reward, rivals[rows[p]]) for p, reward in zip(prompts, rewards, strict=True)])
