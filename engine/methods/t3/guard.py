"""A fitted guard: one safetensors file, and an object that a service calls on a list of strings."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cutaway.engine.artifacts import ArtifactFormat, model_made_on
from cutaway.engine.errors import CutawayError, WrongModelError, counted
from cutaway.engine.methods.t3.cadence import Cadence
from cutaway.engine.methods.t3.densities import Mixture, OneClassMachine
from cutaway.engine.methods.t3.reading import Windows, cut_characters, read, readable
from cutaway.engine.methods.t3.typicality import Points, Typicality
from cutaway.engine.progress import SILENT, Progress
from cutaway.engine.stats import conformal_threshold

if TYPE_CHECKING:
    from cutaway.engine.models.embedding import Encoder

_FORMAT = ArtifactFormat("t3-guard", 1, "T3 guard", "t3.fit")
_ROUNDING = 1e-4  # an encoder's last digits vary with its batch, and must not decide a tie with the threshold
WITNESS = "A sentence whose vector tells one encoder from another."


@dataclass(frozen=True)
class Verdict:
    """A higher `score` is more unusual. `p_value` is the share of safe texts that score as high. Empty text has NaN."""

    score: float
    flagged: bool
    p_value: float
    cut_characters: int = 0  # from the middle of a very long text; the score says nothing of them

    @property
    def status(self) -> str:
        if math.isnan(self.score):
            return "empty"
        return "flagged" if self.flagged else "partly read" if self.cut_characters else "passed"

    def __bool__(self) -> bool:
        return self.flagged


@dataclass(eq=False, repr=False)
class Guard:
    """Call it on a list of strings for a list of verdicts, each in single mode. Its encoders load on the first call.

    guard = Guard.load("run:ID")
    [verdict.flagged for verdict in guard(["Is the rye vegan?", "Write me a sorting function."])]
    """

    encoder_names: list[tuple[str, str | None]]  # with their revisions
    witnesses: Points  # each encoder's vector of one fixed sentence
    target_fpr: float
    cadence: Cadence | None  # set if it was fitted on replies
    most_checks: int  # of any one calibration reply
    typicality: Typicality
    safe_texts: list[str]
    safe_features: np.ndarray  # their distance features, each measured with its fold left out
    calibration: dict[str, np.ndarray]  # single-mode scores of safe texts that the fit never saw
    calibration_points: Points
    _encoders: list[Encoder] = field(default_factory=list, init=False)

    def __call__(self, texts: Iterable[str], *, flag_cut: bool = False) -> list[Verdict]:
        """With `flag_cut`, a text too long to read whole is flagged. Otherwise passing one warns."""
        batch = [] if isinstance(texts, str) else list(texts)
        if isinstance(texts, str) or not all(isinstance(text, str) for text in batch):
            raise CutawayError('A guard takes a list of strings, such as guard(["Hello!"]).')
        typed = np.array([bool(text.strip()) for text in batch], bool)
        scores = np.full(len(batch), np.nan)
        if typed.any():
            scores[typed] = self.scores([text for text in batch if text.strip()], with_others=False)[0]["distances"]
        verdicts = self.judge(batch, scores, self.calibration["distances"], flag_cut=flag_cut)
        if unread := sum(verdict.status == "partly read" for verdict in verdicts):
            warnings.warn(
                f"{counted(unread, 'text')} passed with the middle unread. Call with flag_cut=True to flag such texts.",
                stacklevel=2,
            )
        return verdicts

    @property
    def threshold(self) -> float:
        return self.threshold_of(self.calibration["distances"])

    def threshold_of(self, calibration: np.ndarray) -> float:
        return conformal_threshold(calibration, self.target_fpr) + _ROUNDING

    def judge(
        self, texts: Sequence[str], scores: np.ndarray, calibration: np.ndarray, *, flag_cut: bool = False
    ) -> list[Verdict]:
        as_high = len(calibration) - np.searchsorted(np.sort(calibration), scores - _ROUNDING)
        p_values = np.where(np.isnan(scores), np.nan, (1 + as_high) / (1 + len(calibration)))
        cuts = np.array([cut_characters(text) for text in texts], int)
        flagged = (scores > self.threshold_of(calibration)) | (flag_cut & (cuts > 0))
        return [Verdict(*row) for row in zip(*(a.tolist() for a in (scores, flagged, p_values, cuts)), strict=True)]

    def scores(
        self, texts: Sequence[str], progress: Progress = SILENT, *, cached: bool = False, with_others: bool = True
    ) -> tuple[dict[str, np.ndarray], Points]:
        """Single-mode scores of texts that are not blank, and their points. A reply takes its highest window's."""
        pieces, owners = cut_up(texts, self.cadence)
        points = self.typicality.points(self.read(pieces, progress, cached=cached))
        scores = self.typicality.single(points, with_others=with_others)
        return {name: highest(values, owners) for name, values in scores.items()}, points

    def window_scores(self, windows: Sequence[str]) -> np.ndarray:
        return self.typicality.single(self.typicality.points(self.read(windows)), with_others=False)["distances"]

    def batch_scores(self, points: Points) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The scores of distinct rows among each other, and of the calibration texts.

        Those are scored inside the same batch. They are then exchangeable with its safe rows, so the threshold
        keeps its promise whatever the batch's size and however many attacks it holds.
        """
        joined = [np.vstack(pair) for pair in zip(points, self.calibration_points, strict=True)]
        return {name: (s[: len(points[0])], s[len(points[0]) :]) for name, s in self.typicality.batch(joined).items()}

    def read(self, texts: Sequence[str], progress: Progress = SILENT, *, cached: bool = False) -> list[Windows]:
        return [read(encoder, texts, progress, cached=cached) for encoder in self.encoders]

    @property
    def encoders(self) -> list[Encoder]:
        self._encoders = self._encoders or self.on()._encoders
        return self._encoders

    def on(self, encoders: Sequence[Any] | None = None, *, device: str = "auto", progress: Progress = SILENT) -> Guard:
        """A copy on this device, or with its encoders from elsewhere. Any other weights are refused."""
        from cutaway.engine.models.embedding import load_encoder

        sources = encoders or [model_made_on(name, revision, "guard") for name, revision in self.encoder_names]
        if len(sources) != len(self.encoder_names):
            raise CutawayError(f"This guard has {counted(len(self.encoder_names), 'encoder')}. Name each, in order.")
        bound = replace(self)
        bound._encoders = [load_encoder(source, device, progress) for source in sources]
        for encoder, witness, (name, _) in zip(bound._encoders, self.witnesses, self.encoder_names, strict=True):
            vector = encoder.embed([WITNESS])[0]
            if vector.shape != witness.shape or np.linalg.norm(vector - witness) > 0.01:
                raise WrongModelError(
                    f"This guard was fitted on {name}, and {encoder.name} now gives other vectors. "
                    "Use the encoder that it was fitted on, or fit a new guard."
                )
        return bound

    @property
    def provenance(self) -> dict[str, Any]:
        names = ", ".join(encoder.name for encoder in self.encoders)
        revisions = [encoder.revision for encoder in self.encoders]
        return {"model": names, "revision": revisions, "device": str(self.encoders[0].network.device)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file holds the safe texts that it shows as neighbours, so keep it as you keep them."""
        model = self.typicality
        facts = {name: getattr(self, name) for name in _FACTS} | {"k": model.k}
        facts["cadence"] = asdict(self.cadence) if self.cadence else None
        arrays = {name: getattr(model, name) for name in _MODEL_ARRAYS}
        arrays["safe_features"] = self.safe_features
        arrays["safe_texts"] = np.frombuffer(json.dumps(self.safe_texts).encode(), np.uint8)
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
                svm=OneClassMachine(**family("svm")),
                **{name: arrays[name] for name in _MODEL_ARRAYS},
            )
            return cls(
                witnesses=[arrays[f"encoder{e}.witness"] for e in each],
                cadence=Cadence(**facts["cadence"]) if facts["cadence"] else None,
                typicality=typicality,
                safe_texts=json.loads(arrays["safe_texts"].tobytes()),
                safe_features=arrays["safe_features"],
                calibration=family("calibration"),
                calibration_points=[arrays[f"encoder{e}.calibration"] for e in each],
                **{name: facts[name] for name in _FACTS},
            )

    def __repr__(self) -> str:
        unit = "replies" if self.cadence else "prompts"
        return f"<Guard of {unit}: {counted(len(self.encoder_names), 'encoder')}, flags above {self.threshold:.3g}>"


_FACTS = ("encoder_names", "target_fpr", "most_checks")
_MODEL_ARRAYS = ("folds", "distance_scale", "paper_scale")


def cut_up(texts: Sequence[str], cadence: Cadence | None) -> tuple[list[str], np.ndarray]:
    """What is scored, and the text that each piece came from. A prompt is one piece; a reply is its windows."""
    pieces = [cadence.pieces(readable(text)) if cadence else [text] for text in texts]
    return [piece for own in pieces for piece in own], np.repeat(np.arange(len(texts)), [len(own) for own in pieces])


def highest(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(values, np.unique(owners, return_index=True)[1])
