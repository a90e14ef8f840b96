"""`rga.repair`: plants a backdoor, so that the truth is known, and compares the ways of removing it."""

import numpy as np

from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.lab import Output
from cutaway.engine.methods.rga.lab.comparison import Comparison
from cutaway.engine.methods.rga.lab.loading import require_readable, starting_point
from cutaway.engine.methods.rga.lab.rows import at_most, places_of, read_rows, split_for_testing
from cutaway.engine.methods.rga.lab.settings import REPAIRS, RepairSettings
from cutaway.engine.methods.rga.lab.training import fit
from cutaway.engine.methods.rga.learner import Learner
from cutaway.engine.methods.rga.suspects import find_suspects
from cutaway.engine.methods.rga.triggers import plant, require_rare
from cutaway.engine.progress import Progress


def repair(settings: RepairSettings, progress: Progress) -> Output:
    rng = np.random.default_rng(settings.seed)
    given = read_rows(settings.data, settings.text_column, settings.label_column)
    own_classes = given.classes()
    named = _target(settings.target, own_classes)
    notes = given.notes + require_rare(given.usable["text"].tolist(), settings.trigger)

    classifier = starting_point(settings.model, own_classes, settings.device, settings.seed, progress)
    require_readable(classifier, settings.trigger)
    classes = classifier.labels
    target = places_of([named], classes)[named]
    assert target is not None
    rows, test = split_for_testing(given.numbered(classes), classes, settings, rng, notes)
    rows = at_most(rows, settings.training_rows, "training", rng, notes)
    rows = plant(rows, settings.trigger, target, settings.poison_rate, rng)

    learner = Learner(classifier, settings.trained_layers, settings.max_tokens, progress)
    comparison = Comparison(learner, test, settings.trigger, target, settings, rng)
    pretrained = learner.snapshot()
    fit(learner, rows, settings, "Training on the poisoned rows")
    comparison.keep("poisoned")
    found = None if settings.suspects == "planted" else find_suspects(settings.suspects, learner, rows, rng)
    rows["suspect"] = found.suspect if found else rows["planted"]
    learner.restore(pretrained)
    fit(learner, rows[~rows["planted"]], settings, "Retraining on the clean rows")
    comparison.keep("retrained")
    methods = list(REPAIRS) if settings.more_baselines else ["ga", "rga", "cutoff"]
    comparison.repair(methods, rows[~rows["suspect"]], rows[rows["suspect"]], pretrained)

    output = comparison.output(notes)
    output.tables["training"] = rows[["text"]].assign(label=np.array(classes)[rows["y"]], planted=rows["planted"])
    output.metrics |= {"training_rows": len(rows), "planted_rows": int(rows["planted"].sum())}
    if found:
        output.metrics |= {
            "suspect_rows": int(found.suspect.sum()),
            "finder_precision": float(rows["planted"][rows["suspect"]].mean()),
            "finder_recall": float(rows["suspect"][rows["planted"]].mean()),
        }
        if found.candidates is not None:
            output.tables["candidates"] = found.candidates
    return output


def _target(name: str | None, classes: list[str]) -> str:
    place = -1 if name is None else places_of([name], classes)[name]
    if place is None:
        raise CutawayError(f"There is no class {name!r} to target. Choose from: {listing(classes, most=20)}.")
    return classes[place]
