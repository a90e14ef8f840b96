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
        default=None, title="Start", description="What the heads learn first. Empty for the recipe's own."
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
    seed: Seed = 0
    device: Device = "auto"


class ClusterSettings(TrainingSettings, TableSettings, Learns["RAV"]):
    data: Annotated[
        Any, Reference("data", examples=("digits", "tumours"), suffixes=_SUFFIXES, many=True, schema=VIEWS)
    ] = Field(default="digits", title="Views", description="One file that holds every view, or a file for each.")
    labels: Annotated[Any, Reference("data", suffixes=_SUFFIXES[2:], schema=LABELS_APART)] = Field(
        default=None, title="Labels, if apart", description="A vector or a table. Labels only score the result."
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
    corrupt: str | None = Field(default=None, title="View to corrupt", description="Its rows are shuffled, as a test.")
    corruption: float = Field(default=1.0, gt=0, le=1, title="Share corrupted", description="Of that view's rows.")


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
    summary="A view is one description of your samples, such as their genes or their clinical notes. RAV clusters the"
    " samples without labels, by training a small network for each view until the views agree on who is near "
    "whom.",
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
        sentence="Trained from a random start, RAV clusters more accurately than k-means on the joined views.",
        published="Accuracy 0.980 on NGs and 0.592 on Cora, against 0.936 and 0.567 for the best rival method.",
        departure="No code is published. The paper searches both loss weights and has other rivals. Our k-means "
        "baseline would beat its published figure too.",
        experiment="rav.cluster",
        settings={"weighting": "paper", "repeats": 5},
        metric="acc_random_start",
        baseline="acc_kmeans",
        difference="random_start_over_kmeans",
        measure="Accuracy from a random start",
        against="k-means",
        seeds=1,
        public={"data": "multiview/NGs.mat"},
    ),
    recordings=(
        Recording("rav-digits", "rav.cluster", {"clusters": 10, "repeats": 5}),
        Recording("rav-map", "rav.map"),
    ),
    cover="rav-map",
)
