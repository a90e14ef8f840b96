"""cappo.compare: what one checkpoint keeps of another's answers."""

import random
from itertools import cycle, islice

import numpy as np
import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output
from cutaway.engine.methods.cappo import reviews
from cutaway.engine.methods.cappo.lab.settings import CompareSettings
from cutaway.engine.methods.cappo.lab.tasks import prompts_of
from cutaway.engine.methods.cappo.measures import Gauge, threshold, variety
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.stats import rate_interval
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.texts import Texts, require_same_tokens


def compare(settings: CompareSettings, progress: Progress) -> Output:
    given, notes = (list(reviews.PROMPTS), []) if settings.data is None else prompts_of(settings.data)
    if len(given) > settings.samples:
        notes.append(f"{settings.samples:,} of the {len(given):,} prompts were drawn at random.")
        given = random.Random(settings.seed).sample(given, settings.samples)
    prompts = list(islice(cycle(given), settings.samples))
    base, model = (
        load_language_model(each, settings.device, settings.dtype, progress) for each in (settings.base, settings.model)
    )
    require_same_tokens(base, model)
    gauge = Gauge(Texts(base, settings.max_tokens), base, progress)

    drawn, rows = {}, list[dict[str, object]]()
    for name, each in {"before": base, "after": model}.items():
        progress.stage(f"Drawing answers from {each.name}", len(rows), 2)
        with seeded(settings.seed):  # the same luck for both, so that equal models give equal figures
            drawn[name] = gauge.texts.draw(each, prompts, settings.temperature, progress)
        rows.append({"policy": name, **gauge.spread(each, prompts, drawn[name]), **variety(drawn[name])})
    progress.stage("Scoring the first model's answers")
    before, after = (gauge.likelihoods(each, prompts, drawn["before"]) for each in (base, model))
    if not np.isfinite([before, after]).all():
        raise CutawayError("One of the models gives NaN. Check its weights, or set dtype to float32.")
    tau = threshold(before, settings.quantile)
    policies = pd.DataFrame(rows)
    policies.insert(1, "srr", [np.mean(before >= tau), np.mean(after >= tau)])
    support = pd.DataFrame({"prompt": prompts, "answer": gauge.texts.read(drawn["before"])})
    support = support.assign(before=before, after=after, kept=after >= tau, new_answer=gauge.texts.read(drawn["after"]))
    first, second = policies.drop(columns="policy").to_dict("records")
    metrics = {f"base_{name}": value for name, value in first.items() if name != "kl"} | second
    metrics |= rate_interval(int(support["kept"].sum()), len(support)).as_metrics("srr") | {"threshold": tau}
    tables = {"policies": policies, "support": support}
    return Output(metrics, dict(tables), warnings=notes + gauge.texts.notes, provenance=model.provenance)
