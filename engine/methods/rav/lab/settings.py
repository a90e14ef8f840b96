"""RAV's settings, experiments, claim and recorded runs."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from cutaway.engine.inputs.schema import LABELS_APART, VIEWS
from cutaway.engine.lab import (
    TABLE_SUFFIXES,
    Claim,
    Device,
    Experiment,
    Learns,
    Match,
    Method,
    Recording,
    Reference,
    Seed,
    Settings,
    TableSettings,
)

if TYPE_CHECKING:
    from cutaway.engine.methods.rav import RAV


_HERE = "cutaway.engine.methods.rav.lab"
_SUFFIXES = ("mat", "npz", "npy", *TABLE_SUFFIXES)
READING_SETTINGS = ("labels", "label_column", "id_column", "column_groups", "samples")


class TrainingSettings(Settings):
    """What the estimator takes too."""

    clusters: int | None = Field(
        default=None,
        ge=2,
        le=200,
        title="Clusters",
        description="Leave it empty to have a number suggested, without labels.",
    )
    weighting: Literal["neighbours", "paper", "even"] = Field(
        default="neighbours",
        title="View weights",
        description="By shared neighbours, by the paper's distance, or all alike.",
    )
    preset: Literal["fast", "paper"] = Field(
        default="fast",
        title="Recipe",
        description="paper has large networks, 400 epochs and a random start, and is slow.",
    )
    start: Literal["spectral", "random"] | None = Field(
        default=None,
        title="Start",
        description="spectral first teaches the networks a clustering of the neighbour graph. Empty for the recipe's.",
    )
    reconstruction: bool = Field(
        default=True, title="Autoencoder loss", description="Each view's code must rebuild it."
    )
    alignment: bool = Field(
        default=True, title="Relationship alignment", description="Views agree on who is near whom."
    )
    contrast: bool = Field(default=True, title="Label contrast", description="Views agree on the clusters.")
    contrast_weight: float = Field(
        default=1.0, gt=0, le=1e3, title="Contrast weight (λ₁)", description="Its share of the loss."
    )
    alignment_weight: float = Field(
        default=1.0, gt=0, le=1e3, title="Alignment weight (λ₂)", description="Its share of the loss."
    )
    search_weights: bool = Field(
        default=False,
        title="Search the two weights",
        description="Tries six pairs of λ₁ and λ₂, and keeps the most modular clusters. It uses no labels.",
    )
    epochs: int | None = Field(
        default=None,
        ge=1,
        le=5000,
        title="Epochs",
        description="Of pre-training, and again of joint training. Empty for the recipe's.",
    )
    model: Annotated[Any, Reference("model")] = Field(
        default=None, title="Text encoder", description="Embeds columns of text. Empty for all-MiniLM-L6-v2."
    )
    image_model: Annotated[Any, Reference("model", examples=("pixels",))] = Field(
        default=None,
        title="Image encoder",
        description="Embeds a view of images. Empty for facebook/dinov2-small; pixels needs no model.",
    )
    seed: Seed = 0
    device: Device = "auto"


class ClusterSettings(TrainingSettings, TableSettings, Learns["RAV"]):
    data: Annotated[
        Any, Reference("data", examples=("digits", "tumours"), suffixes=(*_SUFFIXES, "zip"), many=True, schema=VIEWS)
    ] = Field(
        default="digits",
        title="Views",
        description="One file that holds every view, or one for each. Images come as a zip or a folder.",
    )
    labels: Annotated[Any, Reference("data", suffixes=_SUFFIXES[2:], schema=LABELS_APART)] = Field(
        default=None, title="File of labels", description="A vector or a table. Labels only score the result."
    )
    label_column: str | None = Field(
        default=None, title="Label column", description="Or variable. Found by its name if empty."
    )
    id_column: str | None = Field(
        default=None, title="Id column", description="Matches rows across tables. Found if empty."
    )
    column_groups: tuple[str, ...] = Field(
        default=(),
        title="Column groups",
        description="Splits one table, an entry per view: name=age,height or name=gene_*.",
    )
    samples: Literal["auto", "rows", "columns"] = Field(
        default="auto", title="Samples are", description="Which side of a matrix counts the samples."
    )
    repeats: int = Field(
        default=1, ge=1, le=20, title="Seeds to score", description="More seeds give each score a spread."
    )
    ablation: Literal["weights", "alignment"] | None = Field(
        default=None,
        title="Ablation",
        description="Also train without one of the paper's two additions: its view weights, or its alignment loss.",
    )
    corrupt: str | None = Field(default=None, title="View to shuffle", description="Its rows are shuffled, as a test.")
    corruption: float = Field(default=1.0, gt=0, le=1, title="Share shuffled", description="Of that view's rows.")


class MapSettings(Settings):
    run: Annotated[Any, Reference("run", made_by="rav.cluster")] = Field(
        default="run:rav-digits", title="Clustering", description="The rav.cluster run to map."
    )
    seed: Seed = 0


METHOD = Method(
    name="rav",
    title="RAV",
    question="Do several views of the same samples agree on the groups?",
    group="Your data",
    icon="workspaces",
    paper="Relationship Alignment for View-aware Multi-view Clustering (Peng, Chen, Xu and Wu, ICLR 2026)",
    link="https://openreview.net/forum?id=uRA9cT4MK6",
    summary="A view is one description of your samples, such as their measurements, their notes or their pictures. "
    "RAV groups the samples without labels. It trains a small network for each view, until the views agree on which "
    "samples are close and on the clusters.",
    experiments=(
        Experiment(
            "rav.cluster",
            "Cluster several views of the same samples, beside three simple methods.",
            ClusterSettings,
            f"{_HERE}.experiments:cluster",
            f"{_HERE}.figures:linked_maps",
            tiny={"data": "@wide_table", "clusters": 3, "epochs": 4},
            lane="long",
            artifact="cutaway.engine.methods.rav:RAV.load",
            rows="assignments",
        ),
        Experiment(
            "rav.map",
            "Lay out each view's codes, and their consensus, with UMAP.",
            MapSettings,
            f"{_HERE}.experiments:umap_layout",
            f"{_HERE}.figures:umap_maps",
            tiny={"run": "@tiny_clustering"},
            lane="long",
            temporary=True,
            exempt={"quick": "UMAP compiles for over a minute on first use."},
        ),
    ),
    claim=Claim(
        sentence="Weighing each pair of views by their similarity makes clusters more accurate than even weights do.",
        published="Accuracy on NGs is 0.980, against 0.966 with even view weights and 0.936 for the best rival.",
        departure="The networks are small and train briefly, on views that are scaled our way. The paper does not give "
        "its two loss weights, so each side takes the best of six pairs, chosen without labels.",
        experiment="rav.cluster",
        settings={"start": "random", "weighting": "paper", "search_weights": True, "ablation": "weights", "repeats": 5},
        metric="acc",
        baseline="acc_ablated",
        difference="over_ablated",
        measure="Accuracy with the paper's view weights, from a random start",
        against="The same with even weights",
        seeds=1,
        public={"data": "multiview/NGs.mat"},
        match=Match(measure=True, baseline=True, data=True),
        checked="none published",
    ),
    recordings=(
        Recording("rav-digits", "rav.cluster", {"clusters": 10, "repeats": 5}),
        Recording("rav-map", "rav.map"),
        Recording("rav-tumours", "rav.cluster", {"data": "tumours", "clusters": 2, "repeats": 5}, with_files=False),
    ),
    cover="rav-map",
    tour=f"{_HERE}.tour:TOUR",
)
