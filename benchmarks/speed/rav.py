"""RAV against the paper's recipe, mvlearn and scikit-learn, and how its time and memory grow with the rows.

The 2,000 rows are multiview/Handwritten_fea.mat in the folder CUTAWAY_DATA, or else generated.
"""

import os
import warnings
from pathlib import Path

import numpy as np
from sklearn.cluster import SpectralClustering
from sklearn.preprocessing import scale

from benchmarks.harness import Row, clock, peak_gigabytes, peer, printed_by, seconds, without
from cutaway.engine import run
from cutaway.engine.methods.rav import RAV, read_views
from cutaway.engine.methods.rav.lab.experiments import scores


def generated(count):
    random = np.random.default_rng(0)
    labels, widths = random.integers(10, size=count), (50, 100, 200)
    return [
        (random.normal(size=(10, w))[labels] + 2 * random.normal(size=(count, w))).astype("f4") for w in widths
    ], labels


def whole_run(views, labels):
    return seconds(lambda: run("rav.cluster", data=views, labels=labels, clusters=10, fresh=True, keep=False))


def report_growth(count):
    RAV(10, epochs=1).fit(generated(100)[0])  # so that no timing holds an import
    print(whole_run(*generated(count)), peak_gigabytes())


def growth():
    code = "import sys; from benchmarks.speed.rav import report_growth; report_growth(int(sys.argv[1]))"
    (few, little), (many, much) = (printed_by(code, count) for count in (10_000, 100_000))
    fewer = "a run of 10,000 rows"
    yield Row(
        "A run of 100,000 rows takes ≤ 10 × the time", fewer, f"{many / few:.1f} × ({many:.0f} s)", many <= 10 * few
    )
    yield Row("It takes < 4 GB", fewer, f"{much:.2f} GB, {much / little:.1f} ×", much < 4)


def two_thousand_rows():
    file = Path(os.environ.get("CUTAWAY_DATA", ""), "multiview", "Handwritten_fea.mat")
    if not file.is_file():
        return "generated", *generated(2000)
    read = read_views(str(file))
    return "Handwritten", list(read.views.values()), read.labels


def rows():
    yield from growth()
    name, views, labels = two_thousand_rows()

    def fitted(estimator, data):
        began = clock()
        with warnings.catch_warnings(action="ignore"):
            found = estimator.fit_predict(data)
        return clock() - began, scores(labels, found)["acc"]

    RAV(10, epochs=1).fit([view[::20] for view in views])
    (ours, accuracy), whole = fitted(RAV(10), views), whole_run(views, labels)
    yield Row(f"A whole run of 2,000 rows ({name}) takes ≤ 10 s", "", f"{whole:.1f} s", whole <= 10)

    ends, paper = [], RAV(10, preset="paper", epochs=2)
    paper.fit_prepared(paper.prepare(views), after_epoch=lambda *_: ends.append(clock()))
    recipe = 200 * (ends[1] - ends[0] + ends[3] - ends[2])  # the second epoch of each of its two phases
    yield Row(
        "`RAV.fit` on them is ≥ 20 × as fast",
        "the paper's recipe, scaled from 2 of its 400 epochs",
        f"{recipe / ours:,.0f} × as fast ({ours:.1f} s)",
        recipe >= 20 * ours,
    )

    scaled, options = (
        [scale(view.astype(float)) for view in views],
        {"affinity": "nearest_neighbors", "random_state": 0},
    )
    peers = {
        "scikit-learn's `SpectralClustering`, views joined": (SpectralClustering(10, **options), np.hstack(scaled))
    }
    if mvlearn := peer("mvlearn.cluster"):
        coregularised = mvlearn.MultiviewCoRegSpectralClustering(10, max_iter=3, **options)
        peers["mvlearn's co-regularised spectral clustering, 3 rounds"] = (coregularised, scaled)
    else:
        yield without("The same fit", "mvlearn")
    for label, (estimator, data) in peers.items():
        theirs, their_accuracy = fitted(estimator, data)
        measured = f"{ours / theirs:.2f} × its time; accuracy {accuracy:.3f} against {their_accuracy:.3f}"
        yield Row("The same fit", label, measured, None)
