"""A stored disease model with fixed probabilities, for tests that must not depend on weights."""

import numpy as np

from teaapp.i18n import codes
from teaapp.inference.artifacts import AbstentionThresholds, ModelFiles
from teaapp.inference.head import LinearHead
from teaapp.inference.predictor import load_model
from teaapp.storage.repositories import versions
from teaapp.storage.repositories.tasks import get_task
from teaapp.task_spec import get_task_spec

DISEASE_CLASSES = tuple(get_task_spec("disease").class_titles)
FORMAT_5_DISEASE_CLASSES = DISEASE_CLASSES[:9]
TWO_BLIGHTS = {"brown_blight": 0.5, "gray_blight": 0.4, "anthracnose": 0.05}


def activate_stand_in_model(workspace, probabilities, classes=DISEASE_CLASSES, **thresholds):
    """Activate a head that predicts `probabilities` for every photo, without an OOD limit.

    The other `classes` share the remaining probability.
    """
    shipped_files = versions.get_shipped_files("disease")
    shipped_model = load_model(shipped_files)
    remainder = (1 - sum(probabilities.values())) / (len(classes) - len(probabilities))
    head = LinearHead(
        np.zeros((len(classes), shipped_model.head.weight.shape[1])),
        np.log([probabilities.get(name, remainder) for name in classes]),
    )
    card = shipped_model.card.replace_fields(
        version=versions.generate_version_name("disease"),
        base_version=shipped_model.card.version,
        classes=classes,
        thresholds=AbstentionThresholds(**{"min_confidence": 0.85} | thresholds),
        metrics={},
    )
    with workspace.begin_write() as connection:
        shipped_files.copy_to(workspace.model_directory)
        ModelFiles(workspace.model_directory, card.version).write_model(card, head.to_tensors())
        versions.insert_version(
            connection,
            get_task(connection, "disease"),
            card.version,
            "promoted",
            codes.MODEL_SELECTED.with_values(name=card.version),
            versions.TrainingRecord(),
        )
    return card.version
