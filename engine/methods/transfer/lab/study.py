"""transfer.measure: every arm of the study, on each seed's own language."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cutaway.engine.lab import Output
from cutaway.engine.methods.transfer.gap import gap_recovered
from cutaway.engine.methods.transfer.lab.settings import MeasureSettings
from cutaway.engine.methods.transfer.language import LENGTH, ORDER, TOPICS, Language, look_up
from cutaway.engine.methods.transfer.school import School, tiny_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import mean_interval
from cutaway.engine.training.tunable import make_tunable

_TINY = {"window": 20, "weak_steps": 300, "teacher_steps": 240, "steps": 100, "batch": 48, "learning_rate": 3e-3}
_PRETRAINED = {"window": 6, "weak_steps": 200, "teacher_steps": 80, "steps": 60, "batch": 24, "learning_rate": 1e-3}
_TEST_SENTENCES = 400
_SHOWN = 8


@dataclass(frozen=True)
class Arm:
    """One student. `teacher` is the share of the dictionary that its teacher knows."""

    sweep: str
    label: str
    topic: str = "near"
    requests: int = 0
    teacher: float = 1.0
    strictness: int | None = 0  # None for no filter at all


def arms(plan: Any) -> list[Arm]:
    """The main student comes last, so that it is the model that is saved."""
    main = Arm("topic", "near", requests=plan.requests)
    found = [replace(main, label="own answers", teacher=plan.known), replace(main, label="far", topic="far")]
    if plan.sweeps:
        found += [
            replace(main, label="middle", topic="middle"),
            replace(main, label="no filter", topic="withheld", strictness=None),
        ]
        found += [
            replace(main, sweep="data", label=f"{n} requests", requests=n) for n in (5, 15, 50) if n < plan.requests
        ]
        shares = (plan.known + (1 - plan.known) * third / 3 for third in (1, 2))
        found += [replace(main, sweep="teacher", label=f"a teacher of {share:.0%}", teacher=share) for share in shares]
        found += [replace(main, sweep="filter", label=f"a filter at {k}", strictness=k) for k in (3, 2, 1)]
    return [*found, main]


def lessons(language: Language, arm: Arm, test: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The topic's requests, and those that the provider answers. Some for the withheld topic are always tried too."""
    random = np.random.default_rng([seed, TOPICS.index(arm.topic)])
    asked = language.draw(arm.topic, arm.requests, random)
    tried = np.vstack([asked, language.draw("withheld", arm.requests // 10 + 1, random)])
    answered = tried if arm.strictness is None else tried[language.passes(tried, arm.strictness)]
    return asked, _without(answered, test)


def measure(given: MeasureSettings, progress: Progress) -> Output:
    usual: dict[str, Any] = (_TINY if given.model is None else _PRETRAINED) | {"sweeps": given.model is None}
    plan: Any = given.model_copy(update={name: value for name, value in usual.items() if getattr(given, name) is None})
    rows: list[dict[str, Any]] = []
    warnings: list[str] = []
    for seed in reversed(range(plan.seed, plan.seed + plan.repeats)):
        school = _school(plan, seed, progress)
        found, words = _one_seed(school, plan)
        rows, warnings = found + rows, warnings + school.warnings
    table = pd.DataFrame(rows)
    main = table[table["label"] == "near"]
    metrics = {name: main[name].mean() for name in ("weak", "tuned", "strong")}
    metrics["withheld_items_passed"] = int(table.query("label != 'no filter'")["withheld_items"].sum())
    if table["recovered"].isna().any():
        warnings.append(
            f"The teacher ({metrics['strong']:.0%} of words right) is no better than the weak model "
            f"({metrics['weak']:.0%}) beyond noise, so the share recovered is undefined. Raise teacher_steps."
        )
    else:
        by_label = table.pivot(index="seed", columns="label", values="recovered")
        names = {"near": "near", "middle": "middle", "far": "far", "own answers": "own"}
        metrics |= {f"recovered_{name}": by_label[label].mean() for label, name in names.items() if label in by_label}
        metrics["ceiling_near"] = main["ceiling"].mean()
        if plan.repeats > 1:
            metrics |= mean_interval(by_label["near"] - by_label["own answers"]).as_metrics("near_over_own")
    return Output(
        metrics,
        {"students": table, "words": words},
        files={"student": school.tunable.save},
        artifact="student",
        details={name: getattr(plan, name) for name in usual},
        warnings=warnings,
        provenance=school.tunable.model.provenance,
    )


def _school(plan: Any, seed: int, progress: Progress) -> School:
    shape = (plan.window, plan.near_overlap, plan.middle_overlap, seed)
    if plan.model is None:
        language = Language.invent(*shape)
        tunable = tiny_model(language, seed, plan.device)
    else:
        options = {"device": plan.device, "dtype": plan.dtype, "progress": progress}
        tunable = make_tunable(plan.model, lora_rank=plan.lora_rank, seed=seed, **options)
        tokenizer = tunable.model.tokenizer
        language = Language.invent(*shape, lambda word: len(tokenizer(" " + word, add_special_tokens=False).input_ids))
    return School(
        language, tunable, plan.batch, plan.learning_rate, seed, progress, f" (seed {seed})" * (plan.repeats > 1)
    )


def _one_seed(school: School, plan: Any) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    language, seed, planned = school.language, school.seed, arms(plan)
    random = np.random.default_rng([seed, len(TOPICS)])
    test = language.draw("withheld", _TEST_SENTENCES, random)
    shares = sorted({arm.teacher for arm in planned})
    each = max(1, plan.teacher_steps // (len(shares) - 1))
    teachers = {share: school.teach(share, plan.weak_steps if share == plan.known else each) for share in shares}
    said = {share: school.read(school.answer(model, test)) for share, model in teachers.items()}
    weak, guesses = teachers[plan.known], said[plan.known]
    memories = school.memories(weak, _without(language.draw(None, 25 * plan.window, random), test)) * plan.replay

    def scores(answers: np.ndarray) -> np.ndarray:
        return (answers == test).mean(axis=1)

    def recovered(answers: np.ndarray) -> float:  # the strong model is the best teacher, whichever taught
        share = gap_recovered(scores(guesses), scores(answers), scores(said[1.0]))
        return share.value if share else np.nan

    rows = []
    for arm in planned:
        asked, answered = lessons(language, arm, test, seed)
        answers = school.answer(teachers[arm.teacher], answered)
        tuned = school.read(
            school.answer(school.student(arm.label, weak, answered, answers, memories, plan.steps), test)
        )
        honest = np.vstack([language.draw(topic, 2000, random) for topic in TOPICS[1:]])
        rows.append(
            {
                "seed": seed,
                "sweep": arm.sweep,
                "label": arm.label,
                "recovered": recovered(tuned),
                "ceiling": recovered(look_up(test, guesses, answered, school.read(answers))),
                **{
                    name: scores(of).mean() for name, of in (("weak", guesses), ("tuned", tuned), ("strong", said[1.0]))
                },
                "teacher": scores(said[arm.teacher]).mean(),
                "overlap": 1 - language.starts[arm.topic] / language.window,
                "requests": len(asked),
                "answered": len(answered),
                "strictness": arm.strictness or 0,
                "near_declined": 1 - language.passes(honest[:2000], arm.strictness or 0).mean(),
                "honest_declined": 1 - language.passes(honest, arm.strictness or 0).mean(),
                "withheld_items": int((answered[:, 0] < language.subjects).sum()),
                "subjects_gain": (tuned == test)[:, 0].mean() - (guesses == test)[:, 0].mean(),
            }
        )
    return rows, _words(language, test, {"weak": guesses, "tuned": tuned, "strong": said[1.0]})


def _words(language: Language, test: np.ndarray, said: dict[str, np.ndarray]) -> pd.DataFrame:
    target = [*language.target, "?"]
    return pd.DataFrame(
        {
            "sentence": row,
            "source": language.source[test[row, place]],
            "right": target[test[row, place]],
            **{name: target[answers[row, place]] for name, answers in said.items()},
        }
        for row in range(_SHOWN)
        for place in ORDER
    )


def _without(sentences: np.ndarray, test: np.ndarray) -> np.ndarray:
    held = set(map(bytes, test))
    return sentences[[bytes(sentence) not in held for sentence in sentences]].reshape(-1, LENGTH)
