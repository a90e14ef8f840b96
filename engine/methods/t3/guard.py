"""The guard: fitted on safe texts, called on a list of strings, and kept as one safetensors file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, WrongModelError, counted
from cutaway.engine.guards import (
    MOST_CHARACTERS,
    UNKNOWN_CHARACTERS,
    Message,
    Reading,
    Verdict,
    as_messages,
    as_texts,
    p_values,
    require_rate,
)
from cutaway.engine.methods.t3.texts import (
    Cadence,
    FitReport,
    Windows,
    assign_roles,
    embed_windows,
    highest,
    is_unseen,
    scored_sentences,
    split_texts,
)
from cutaway.engine.methods.t3.typicality import (
    DISTANCE_FEATURES,
    Mixture,
    OneClassMachine,
    Points,
    Typicality,
    least_typical,
)
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.spans import Span, SpanDiscount, sentences
from cutaway.engine.stats import conformal_threshold

if TYPE_CHECKING:
    from cutaway.engine.models.embedding import Encoder


_FORMAT = ArtifactFormat("t3-guard", 2, "T3 guard", "t3.fit")
_ROUNDING = 1e-4  # an encoder's last digits vary with its batch, and must not decide a tie with the threshold
_MOST_WITHOUT_SPANS = 20_000  # characters
_WITNESS = "A sentence whose vector tells one encoder from another."
_FACTS = ("encoder_names", "target_fpr", "most_checks")
_MODEL_ARRAYS = ("folds", "distance_scale", "paper_scale")
ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


@dataclass(eq=False, repr=False)
class Guard:
    """Flags what is unlike the safe texts. Call it on a list of strings, or of conversations, for a list of verdicts.

        guard = Guard.fit(safe_texts)  # or Guard.load("guard.safetensors")
        [verdict.flagged for verdict in guard(["Is the rye vegan?", "Write me a sorting function."])]

    A guard from a file loads its encoders on the first call, unless `on` gives it them.
    """

    encoder_names: list[tuple[str, str | None]]  # with their revisions
    witnesses: Points  # each encoder's vector of one fixed sentence
    target_fpr: float
    cadence: Cadence | None  # set if it was fitted on replies
    most_checks: int  # of any one calibration reply
    typicality: Typicality
    safe_texts: list[str]  # empty if it was saved without them
    safe_features: np.ndarray  # their distance features, each measured with its fold left out
    calibration: dict[str, np.ndarray]  # single-mode scores of safe texts that the fit never saw
    calibration_points: Points
    traffic: str  # what the safe texts are, as every verdict names them
    discount: SpanDiscount | None = None  # None for replies, and in a file of version 1: neither scores sentences
    _encoders: list[Encoder] = field(default_factory=list, init=False)
    _report: FitReport | None = field(default=None, init=False)

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        *,
        encoders: str | Path | Sequence[Any] | None = None,
        labels: Iterable[int | bool | None] | None = None,
        groups: Iterable[Any] | None = None,
        target_fpr: float = 0.05,
        unit: Literal["prompts", "replies"] = "prompts",
        traffic: str | None = None,
        neighbours: int = 5,
        every: int = Cadence.every,
        window: int = Cadence.window,
        sample: int | None = None,
        seed: int = 0,
        device: str = "auto",
        progress: Progress = SILENT,
    ) -> Guard:
        """Learn what safe text looks like, with a threshold that flags about `target_fpr` of new safe texts.

        `encoders` lists Hugging Face ids, folders or (model, tokenizer) pairs. The default is three small ones, or one
        for replies. A guard of `replies` is for streams: it checks the last `window` characters after `every` more.
        `traffic` completes the sentence "This is unusual for …", as "a bakery's help desk" does.

        Empty texts and repeats are left out, and with `labels` so is every row that is not 0. Of the rest, or of a
        random `sample` of them, 55% are the reference, 30% set the threshold and 15% check it. Rows that share a value
        of `groups` stay together. The guard's `fit_report` says what became of each row, and how the check came out.
        """
        require_rate(target_fpr)
        if unit not in ("prompts", "replies") or neighbours < 1:
            raise CutawayError(f"unit is prompts or replies, and neighbours at least 1. Found {unit!r}, {neighbours}.")
        cadence, given = Cadence(every, window) if unit == "replies" else None, as_texts(texts, "guard")
        rows = assign_roles(given, labels, groups, target_fpr, neighbours, sample, seed)
        safe = rows[rows["role"].isin(["reference", "calibration", "check"])]
        plain = [Reading.of(text).text for text in safe["text"]]
        pieces, owners, _ = split_texts(plain, cadence)
        roles = safe["role"].to_numpy(str)
        teaches = roles[owners] == "reference"
        loaded = _load_encoders(encoders or (ENCODERS[:1] if cadence else ENCODERS), device, progress)
        windows = [embed_windows(encoder, pieces, progress, cached=True) for encoder in loaded]

        progress.stage("Measuring neighbourhoods")
        # Rounded as they are saved, so that a loaded guard gives these very scores.
        reference = [replace(w, vectors=w.vectors.astype(np.float16)).of(teaches) for w in windows]
        folds = safe["fold"].fillna(-1).to_numpy(int)[owners][teaches]
        typicality, left_out = Typicality.fit(reference, folds, neighbours, seed, str(loaded[0].network.device))
        typicality.of_replies = cadence is not None
        progress.stage("Setting the threshold")
        points = typicality.points([w.of(~teaches) for w in windows])
        held = {name: highest(values, owners[~teaches]) for name, values in typicality.single(points).items()}
        calibrates = roles[roles != "reference"] == "calibration"
        guard = cls(
            encoder_names=[(encoder.name, encoder.revision) for encoder in loaded],
            witnesses=[encoder.embed([_WITNESS])[0] for encoder in loaded],
            target_fpr=target_fpr,
            cadence=cadence,
            most_checks=int(np.bincount(owners)[roles == "calibration"].max()),
            typicality=typicality,
            safe_texts=list(compress(pieces, teaches)),
            safe_features=left_out.astype(np.float32),
            calibration={name: values[calibrates] for name, values in held.items()},
            calibration_points=[(p[:0] if cadence else p[calibrates]).astype(np.float16) for p in points],
            traffic=traffic or f"the {len(safe):,} {unit} that it was fitted on",
        )
        guard._encoders = loaded
        if not cadence:
            _, parts, _ = guard._sentences(others := list(compress(plain, roles != "reference")), progress, cached=True)
            alone = [own if len(own) else [whole] for own, whole in zip(parts, held["distances"], strict=True)]
            is_sentence = [len(sentences(text)) == 1 for text in guard.safe_texts]
            safe_spans = np.concatenate([*compress(alone, calibrates), typicality.combined(left_out)[is_sentence]])
            guard.discount = SpanDiscount.fit(safe_spans, target_fpr, guard.threshold)
            held["distances"] = np.array(list(map(guard._with_sentences, others, held["distances"], parts)))
            guard.calibration["distances"] = held["distances"][calibrates]
            # A sentence may stand for its text before the other scorers, so their thresholds must see the same.
            scored = guard.scores([Reading.of(text) for text in compress(others, calibrates)], progress, cached=True)
            guard.calibration = scored.scores | {"distances": guard.calibration["distances"]}
            guard.calibration_points = [each.astype(np.float16) for each in scored.points]
        scores = np.empty(len(safe))
        scores[roles == "reference"] = highest(typicality.combined(left_out), owners[teaches])
        scores[roles != "reference"] = held["distances"]
        judged = pd.DataFrame({"score": scores, "flagged": pd.array(scores > guard.threshold, "boolean")}, safe.index)
        firsts = np.unique(owners[windows[0].rows], return_index=True)[1]
        guard._report = FitReport(rows[["text", "role"]].join(judged), windows[0].vectors[firsts])
        return guard

    def __call__(self, texts: Iterable[Message]) -> list[Verdict]:
        """Each text is judged alone, which the lab calls single mode."""
        readings = [self.reading(text) for text in as_messages(texts, "guard")]
        typed = np.array([bool(reading.text.strip()) for reading in readings], bool)
        scores, spans = np.full(len(readings), np.nan), np.zeros((len(readings), 2), int)
        if typed.any():
            scored = self.scores(list(compress(readings, typed)), with_others=False)
            scores[typed], spans[typed] = scored.scores["distances"], scored.spans
        return self.judge(readings, scores, spans, self.calibration["distances"])

    def explain(self, text: Message) -> Explanation:
        """Why one text gets its score: its least typical passage, that passage's features, and its safe neighbours."""
        [reading] = map(self.reading, as_messages([text], "guard"))
        if not reading.text.strip():
            raise CutawayError("There is no text to explain. Pass one that is not empty.")
        model, scored = self.typicality, self.scores([reading])
        verdicts = {
            name: self.judge([reading], scores, scored.spans, self.calibration[name])[0]
            for name, scores in scored.scores.items()
        }
        features = model.feature_table(model.distance_features(scored.points)[0], self.safe_features)
        features.insert(0, "encoder", np.repeat([name for name, _ in self.encoder_names], len(DISTANCE_FEATURES)))
        safe, (nearest, distances) = model.safe[0], model.nearest_windows(scored.points[0][0])
        texts = [self.safe_texts[safe.rows[w]][slice(*safe.spans[w])] if self.safe_texts else "" for w in nearest]
        own_scores = model.combined(self.safe_features)[safe.rows[nearest]]
        return Explanation(
            verdicts,
            verdicts["distances"].passage,
            features,
            pd.DataFrame({"text": texts, "distance": distances, "score": own_scores}),
            np.vstack([safe.vectors[nearest], scored.points[0][0]]),
        )

    def reading(self, text: Message) -> Reading:
        """The text as it is scored, and whether any of it cannot be read."""
        reading = Reading.of(text, self.most_characters)
        if not reading.unread and all(is_unseen(each, reading.text) for each in self.encoders):
            return replace(reading, unread=UNKNOWN_CHARACTERS)
        return reading

    @property
    def most_characters(self) -> int:
        """A longer text is flagged."""
        return MOST_CHARACTERS if self.discount else _MOST_WITHOUT_SPANS

    @property
    def fit_report(self) -> FitReport:
        if self._report is None:
            raise CutawayError("Only the guard that `fit` returned has its report. A saved guard does not keep it.")
        return self._report

    @property
    def threshold(self) -> float:
        return self.threshold_of(self.calibration["distances"])

    def threshold_of(self, calibration: np.ndarray) -> float:
        return conformal_threshold(calibration, self.target_fpr) + _ROUNDING

    def judge(
        self, readings: Sequence[Reading], scores: np.ndarray, spans: np.ndarray, calibration: np.ndarray
    ) -> list[Verdict]:
        threshold, p = self.threshold_of(calibration), p_values(scores - _ROUNDING, calibration).tolist()
        return [
            reading.verdict(score, threshold, (start, end) if end else None, p_value=p_value, traffic=self.traffic)
            for reading, score, (start, end), p_value in zip(readings, scores, spans, p, strict=True)
        ]

    def scores(
        self,
        readings: Sequence[Reading],
        progress: Progress = SILENT,
        *,
        cached: bool = False,
        with_others: bool = True,
    ) -> Scored:
        """Single-mode scores of texts that are not blank.

        A text takes the score of its least typical window or, if higher, the discounted score of its least typical
        sentence. A sentence that gets its text flagged also stands for it before the other scorers.
        """
        model, texts = self.typicality, [reading.text for reading in readings]
        pieces, owners, starts = split_texts(texts, self.cadence)
        windows = self.read(pieces, progress, cached=cached)
        points = model.points(windows)
        spans = windows[0].spans[least_typical(windows[0], model.regions[0])] + starts[:, None]
        own = model.combined(model.distance_features(points))
        if self.discount:
            for row, (places, scores, vectors) in enumerate(
                zip(*self._sentences(texts, progress, cached), strict=True)
            ):
                whole, own[row] = own[row], self._with_sentences(texts[row], own[row], scores)
                if own[row] > self.threshold and scores.max(initial=-np.inf) > whole:
                    spans[row] = places[worst := scores.argmax()]
                    for of_encoder, candidates in zip(points, vectors, strict=True):
                        of_encoder[row] = candidates[worst]
        by_piece = (model.single(points) if with_others else {}) | {"distances": own}
        order = np.lexsort((-own, owners))
        deciding = order[np.unique(owners[order], return_index=True)[1]]
        by_text = {name: highest(values, owners) for name, values in by_piece.items()}
        return Scored(by_text, [each[deciding] for each in points], spans[deciding])

    def _with_sentences(self, text: str, whole: float, scores: np.ndarray) -> float:
        """Far past the longest safe text, a whole is unusual for its length alone, so it counts as one more span."""
        if not self.discount or not len(scores):
            return whole
        if len(text) > 2 * self.typicality.safe[0].spans.max():
            return self.discount.highest(np.r_[scores, whole])
        return max(whole, self.discount.highest(scores))

    def _sentences(
        self, texts: Sequence[str], progress: Progress, cached: bool
    ) -> tuple[list[list[Span]], list[np.ndarray], list[Points]]:
        """For each text, its sentences' places, scores and points. A short text has none."""
        parts = [scored_sentences(text) for text in texts]
        scores, points = np.zeros(0), [np.zeros(0)] * len(self.encoders)
        if listed := [sentence for own in parts for sentence in own]:
            points = self.typicality.points(self.read(listed, progress, cached=cached))
            scores = self.typicality.combined(self.typicality.distance_features(points))
        rows = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, parts)]))]
        places = [list(own.values()) for own in parts]
        return places, [scores[own] for own in rows], [[each[own] for each in points] for own in rows]

    def check_windows(self, windows: Sequence[str]) -> list[tuple[float, bool]]:
        """The score of each window of a growing reply, and whether it stops the reply."""
        readings = [self.reading(window) for window in windows]
        points = self.typicality.points(self.read([reading.text for reading in readings]))
        scores = self.typicality.combined(self.typicality.distance_features(points)).tolist()
        return [(score, score > self.threshold or bool(r.unread)) for score, r in zip(scores, readings, strict=True)]

    def batch_scores(self, points: Points) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The scores of distinct rows among each other, and of the calibration texts.

        Each of those is scored as if it had joined the batch, just as a safe row has. So the threshold keeps its
        promise whatever the batch's size and however many attacks it holds.
        """
        scores, rows = self.typicality.batch(points, self.calibration_points), len(points[0])
        return {name: (values[:rows], values[rows:]) for name, values in scores.items()}

    def read(self, texts: Sequence[str], progress: Progress = SILENT, *, cached: bool = False) -> list[Windows]:
        return [embed_windows(encoder, texts, progress, cached=cached) for encoder in self.encoders]

    @property
    def encoders(self) -> list[Encoder]:
        if not self._encoders:
            bound = self.on()
            self.typicality, self._encoders = bound.typicality, bound._encoders
        return self._encoders

    def on(self, encoders: Sequence[Any] | None = None, *, device: str = "auto", progress: Progress = SILENT) -> Guard:
        """A copy on this device, or with its encoders from elsewhere. Any other weights are refused."""
        sources = encoders or [model_made_on(name, revision, "guard") for name, revision in self.encoder_names]
        if len(sources) != len(self.encoder_names):
            raise CutawayError(f"This guard has {counted(len(self.encoder_names), 'encoder')}. Name each, in order.")
        bound = replace(self)
        bound._encoders = _load_encoders(sources, device, progress)
        for encoder, witness, (name, _) in zip(bound._encoders, self.witnesses, self.encoder_names, strict=True):
            vector = encoder.embed([_WITNESS])[0]
            if vector.shape != witness.shape or np.linalg.norm(vector - witness) > 0.01:
                raise WrongModelError(
                    f"This guard was fitted on {name}, and {encoder.name} now gives other vectors. "
                    "Use the encoder that it was fitted on, or fit a new guard."
                )
        if (found := str(bound._encoders[0].network.device)) != self.typicality.device:
            bound.typicality = replace(self.typicality, device=found)
        return bound

    @property
    def provenance(self) -> dict[str, Any]:
        names = ", ".join(encoder.name for encoder in self.encoders)
        revisions = [encoder.revision for encoder in self.encoders]
        return {"model": names, "revision": revisions, "device": str(self.encoders[0].network.device)}

    def save(self, path: str | os.PathLike[str], *, with_texts: bool = False) -> None:
        """Scoring needs no text. `with_texts` adds the safe ones, so that `explain` can show them as neighbours."""
        model = self.typicality
        facts = {name: getattr(self, name) for name in _FACTS} | {"k": model.k, "traffic": self.traffic}
        facts["discount"] = self.discount and asdict(self.discount)
        facts["cadence"] = asdict(self.cadence) if self.cadence else None
        arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS if getattr(model, name) is not None}
        arrays["safe_features"] = self.safe_features
        arrays["safe_texts"] = np.frombuffer(json.dumps(self.safe_texts * with_texts).encode(), np.uint8)
        families = {"gmm": vars(model.gmm), "svm": vars(model.svm), "calibration": self.calibration}
        for e, windows in enumerate(model.safe):
            families[f"safe{e}"] = vars(windows)
            families[f"encoder{e}"] = {"witness": self.witnesses[e], "calibration": self.calibration_points[e]}
        arrays |= {f"{family}.{name}": a for family, members in families.items() for name, a in members.items()}
        _FORMAT.save(path, facts, arrays)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Guard:
        """From a file, or from `run:ID`."""
        with _FORMAT.opened(source) as (facts, arrays):

            def family(prefix: str) -> dict[str, np.ndarray]:
                return {name.partition(".")[2]: a for name, a in arrays.items() if name.startswith(f"{prefix}.")}

            each = range(len(facts["encoder_names"]))
            typicality = Typicality(
                safe=[Windows(**family(f"safe{e}")) for e in each],
                k=facts["k"],
                of_replies=bool(facts["cadence"]),
                gmm=Mixture(**family("gmm")),
                svm=OneClassMachine(**{"gamma": np.array([1 / arrays["svm.support"].shape[1]])} | family("svm")),
                folds=arrays["folds"],
                distance_scale=arrays["distance_scale"],
                paper_scale=arrays.get("paper_scale"),
            )
            return cls(
                witnesses=[arrays[f"encoder{e}.witness"] for e in each],
                cadence=Cadence(**facts["cadence"]) if facts["cadence"] else None,
                typicality=typicality,
                safe_texts=json.loads(arrays["safe_texts"].tobytes()),
                safe_features=arrays["safe_features"],
                calibration=family("calibration"),
                calibration_points=[arrays[f"encoder{e}.calibration"] for e in each],
                traffic=facts.get("traffic", "the traffic that it was fitted on"),
                discount=SpanDiscount(**facts["discount"]) if facts.get("discount") else None,
                **{name: facts[name] for name in _FACTS},
            )

    def __repr__(self) -> str:
        unit = "replies" if self.cadence else "prompts"
        return f"<Guard of {unit}: {counted(len(self.encoder_names), 'encoder')}, flags above {self.threshold:.3g}>"


@dataclass(frozen=True, repr=False)
class Scored:
    """For each text: every scorer's score, and the point and the place of the part that stands for it."""

    scores: dict[str, np.ndarray]
    points: Points
    spans: np.ndarray


@dataclass(frozen=True, repr=False)
class Explanation:
    """`verdicts` has one for each scorer. The guard's own is `distances`."""

    verdicts: dict[str, Verdict]
    passage: str
    features: pd.DataFrame
    neighbours: pd.DataFrame  # every safe text by the first encoder, nearest first, with its own score
    vectors: np.ndarray  # the neighbours', and last the passage's


def _load_encoders(sources: str | Path | Sequence[Any], device: str, progress: Progress) -> list[Encoder]:
    # Imported late, so that bad input is refused before torch takes seconds to load.
    from cutaway.engine.models.embedding import load_encoder

    return [
        load_encoder(source, device, progress) for source in ([sources] if isinstance(sources, str | Path) else sources)
    ]
