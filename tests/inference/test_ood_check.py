"""New photos and cached features get the same out-of-distribution decision."""

from dataclasses import replace

import numpy as np
import pytest

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.i18n import codes
from teaapp.inference.abstention import check_abstention
from teaapp.inference.artifacts import AbstentionThresholds
from teaapp.inference.head import get_embeddings
from teaapp.inference.ood_embedding import build_ood_embedding, compute_ood_distance
from teaapp.inference.pipeline import run_inference
from teaapp.models.feature_cache import predict_with_ood_check
from teaapp.progress import ignore_progress
from teaapp.storage.repositories.examples import list_examples
from teaapp.storage.repositories.photos import get_photo_path
from teaapp.tasks.service import find_active_model, load_task
from tests.photos import make_jpeg, write_file


def store_photo(workspace, task_name, directory, data):
    write_file(directory / "a.jpg", data)
    import_photos(workspace, task_name, directory, ImportOptions(unlabelled=True))
    with workspace.begin_read() as connection:
        return list_examples(connection, load_task(workspace, task_name))


def build_ood_embeddings(result):
    return build_ood_embedding(get_embeddings(result.features), result.generic_features)[None]


@pytest.mark.parametrize("is_trained_on_clutter", [False, True])
def test_cluttered_photo_is_in_distribution_only_after_training_on_such_photos(
    workspace, tmp_path, is_trained_on_clutter
):
    data = make_jpeg(layout="tray")
    shipped = find_active_model(workspace, "stage")
    examples = store_photo(workspace, "stage", tmp_path / "in", data)
    result = run_inference(shipped, data, all_features=True)
    assert not result.preprocessed.segmentation.is_clear
    thresholds = AbstentionThresholds(min_confidence=0, uncertain_distance=0.3, reject_distance=0.6)
    card = shipped.card.replace_fields(synthetic_only=False, thresholds=thresholds)
    ood_embeddings = build_ood_embeddings(result)
    cluttered_embeddings = ood_embeddings if is_trained_on_clutter else shipped.cluttered_embeddings
    model = replace(
        shipped,
        card=card,
        reference_embeddings=ood_embeddings,
        cluttered_embeddings=cluttered_embeddings,
        is_unvalidated=False,
    )
    assert (check_abstention(run_inference(model, data))[0] == "ok") == is_trained_on_clutter
    in_distribution = predict_with_ood_check(workspace, model, examples, ignore_progress)[1]
    assert in_distribution.tolist() == [is_trained_on_clutter]


def test_borderline_photo_gets_the_imagenet_recheck_on_both_paths(workspace, tmp_path):
    data = make_jpeg(3, 1, "leaf")
    shipped = find_active_model(workspace, "disease")
    examples = store_photo(workspace, "disease", tmp_path / "in", data)
    result = run_inference(shipped, data)
    uncertain_distance = 1.1 * float(
        np.squeeze(compute_ood_distance(shipped.reference_embeddings, build_ood_embeddings(result)))
    )
    for imagenet_distance, expected in {0: False, 2: True}.items():
        thresholds = AbstentionThresholds(
            min_confidence=0,
            uncertain_distance=uncertain_distance,
            imagenet_distance=imagenet_distance,
            requires_single_leaf=True,
        )
        model = replace(shipped, card=shipped.card.replace_fields(thresholds=thresholds))
        message = check_abstention(replace(result, model=model, selected_model=model))[1]
        assert message == (None if expected else codes.UNFAMILIAR_PHOTO)
        in_distribution = predict_with_ood_check(workspace, model, examples, ignore_progress)[1]
        assert in_distribution.tolist() == [expected]
        # The ImageNet embedding is now cached, so the next iteration must not need the file.
        get_photo_path(workspace, examples[0].sha256).write_bytes(b"")
