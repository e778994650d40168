"""Nearest-neighbor search among the user's labelled photos."""

import numpy as np

from teaapp.inference.head import get_embeddings
from teaapp.inference.ood_embedding import l2_normalize
from teaapp.inference.pipeline import InferenceResult
from teaapp.jobs.submission import request_review
from teaapp.models.feature_cache import FeatureCache
from teaapp.storage.repositories import photo_filters
from teaapp.storage.repositories.photo_filters import PhotoFilter, PhotoRow
from teaapp.storage.repositories.photos import find_photo_id
from teaapp.storage.repositories.tasks import get_task
from teaapp.storage.workspace import Workspace

MAX_SEARCHED_PHOTOS = 2000  # the newest labelled photos
MAX_SIMILAR_PHOTOS = 4


def find_similar_photos(
    workspace: Workspace, task_name: str, result: InferenceResult, sha256: str
) -> list[PhotoRow]:
    """Return the labelled photos nearest to `result`, excluding the query photo `sha256`.

    All classes are searched, so that a similar photo of another class is shown too.
    """
    with workspace.begin_read() as connection:
        task = get_task(connection, task_name)
        query_photo_id = find_photo_id(connection, sha256) or 0
        photo_filter = PhotoFilter(state="labelled", excluded_ids=(query_photo_id,))
        photo_ids = photo_filters.list_photo_ids(
            connection, task, photo_filter, MAX_SEARCHED_PHOTOS, 0
        )
    cache = FeatureCache(workspace, result.selected_model.network, result.model.card.preprocessing)
    features_by_id = cache.get_cached_features(photo_ids)
    if not features_by_id:
        if photo_ids:  # the cache is empty, as after a restore; a review job fills it
            request_review(workspace, task_name)
        return []
    embeddings = np.stack([get_embeddings(features) for features in features_by_id.values()])
    similarities = l2_normalize(embeddings.astype(np.float32)) @ get_embeddings(result.features)
    nearest_indices = np.argsort(-similarities)[:MAX_SIMILAR_PHOTOS]
    nearest_ids = np.array(list(features_by_id))[nearest_indices].tolist()
    with workspace.begin_read() as connection:
        return photo_filters.list_photo_rows(connection, task, nearest_ids)
