"""The experiments of each table. An experiment in several tables is trained only once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from teaapp.studies.corruptions import CORRUPTIONS

# The paper's Table 5, after its first row.
ABLATION_SUFFIXES = ("", "+gelu", "+ica", "+residual", "+residual+gelu")
SE_NETWORK = "mobilenetv3+residual+gelu"
BASELINE_NETWORKS = (
    "resnet18",
    "regnet",
    "shufflenetv2",
    "mobilenetv3",
    "efficientnet-b0",
    "vgg16",
    "vit",
)


@dataclass(frozen=True)
class Experiment:
    """One training and evaluation. Its field values, in order, key the stored results."""

    network: str
    # "subject": the segmented leaves; "painted": with browning highlighted; "photo": the whole
    # photo.
    input_mode: Literal["subject", "painted", "photo"] = "subject"
    train_fraction: float = 1.0  # of the training groups
    recipe: Literal["ours", "tgsr", "iterationvit", "leaking"] = "ours"
    source_pair: tuple[str, str] | None = None  # (train source, evaluation source)
    seed: int = 0
    corruption: str | None = None  # applied to the evaluation photos only

    @property
    def training_experiment(self) -> "Experiment":
        """This experiment without its evaluation settings: equal for those that share weights."""
        return replace(
            self, corruption=None, source_pair=self.source_pair and (self.source_pair[0], "")
        )


@dataclass(frozen=True)
class ExperimentTable:
    """A table of the report, with its experiments by row title."""

    title: str
    rows: dict[str, Experiment]


def build_experiment_tables(
    source_pairs: Sequence[tuple[str, str]] = (),
) -> dict[str, ExperimentTable]:
    """Return every table by name. `source_pairs` is `StudyDataset.source_pairs`."""
    return {
        "ablation": ExperimentTable(
            "T-GSR's ablation (its Table 5)",
            {"mobilenetv3": Experiment("mobilenetv3")}
            | _build_painted_rows(
                *(f"mobilenetv3{switches}" for switches in ABLATION_SUFFIXES), "tgsr"
            ),
        ),
        "activations": ExperimentTable(
            "Activations (T-GSR's Table 3)",
            _build_painted_rows(
                *(
                    f"mobilenetv3+residual{activation}"
                    for activation in ("", "+leakyrelu", "+relu6", "+gelu")
                )
            ),
        ),
        "attentions": ExperimentTable(
            "Attention blocks (T-GSR's Table 4)",
            _build_painted_rows(
                *(SE_NETWORK + block for block in ("", "+cbam", "+eca", "+ca")), "tgsr"
            ),
        ),
        "networks": ExperimentTable(
            "Against other networks",
            _build_rows(
                "tgsr", "iterationvit", "iterationvit-tiny", "vit-tiny", *BASELINE_NETWORKS
            ),
        ),
        "patch": ExperimentTable(
            "Patch 16 against 8", _build_rows("iterationvit-tiny", "iterationvit-tiny-8")
        ),
        "data": ExperimentTable(
            "Less training data",
            {
                f"{network}, {fraction:.0%}": Experiment(network, train_fraction=fraction)
                for network in ("iterationvit-tiny", "vit-tiny")
                for fraction in (0.6, 0.8, 1.0)
            },
        ),
        "robustness": ExperimentTable(
            "Treated photos (IterationVIT's Table 2)",
            {
                name or "clean": Experiment("iterationvit", corruption=name)
                for name in (None, *CORRUPTIONS)
            },
        ),
        "recipes": ExperimentTable(
            "The papers' own training recipes",
            {
                "tgsr, ours": Experiment("tgsr", "painted"),
                "tgsr, its paper's": Experiment("tgsr", "painted", recipe="tgsr"),
                "iterationvit-tiny, ours": Experiment("iterationvit-tiny"),
                "iterationvit-tiny, its paper's": Experiment(
                    "iterationvit-tiny", recipe="iterationvit"
                ),
            },
        ),
        "leaking": ExperimentTable(
            "LEAKING: four copies of each photo, then a random 8:2, as IterationVIT's paper does. "
            "This is no accuracy on new photos",
            {"iterationvit, leaking": Experiment("iterationvit", recipe="leaking")},
        ),
        "sources": ExperimentTable(
            "Trained on one source and measured on another, on the classes that they share",
            {
                f"{network}, {input_mode}, {pair[0]} to {pair[1]}": Experiment(
                    network, input_mode, source_pair=pair
                )
                for network, input_mode in _CROSS_SOURCE_MODELS
                for pair in source_pairs
            },
        ),
    }


_CROSS_SOURCE_MODELS: tuple[tuple[str, Literal["subject", "photo"]], ...] = (
    ("mobilenetv3", "photo"),
    ("mobilenetv3", "subject"),
    ("iterationvit", "subject"),
)


def _build_rows(*networks: str) -> dict[str, Experiment]:
    return {network: Experiment(network) for network in networks}


def _build_painted_rows(*networks: str) -> dict[str, Experiment]:
    return {f"{network}, painted": Experiment(network, "painted") for network in networks}
