"""Two simulated batches for the demo. They are neither stored nor used for training."""

from datetime import datetime
from functools import cache
from itertools import accumulate

import numpy as np

from teaapp.batches.estimator import ObservationModel
from teaapp.batches.observations import BatchObservations, PhotoObservation
from teaapp.batches.schedule import PAPER_SCHEDULE, compute_planned_durations
from teaapp.batches.status import BatchStatus
from teaapp.concurrency import parallel_map
from teaapp.inference.pipeline import run_inference
from teaapp.inference.predictor import load_model
from teaapp.simulator.scene import draw_scene
from teaapp.storage.repositories.batches import Batch, BatchEvent, BatchPhoto, EventKind
from teaapp.storage.repositories.photos import THUMBNAIL_SIDE_PIXELS
from teaapp.storage.repositories.versions import get_pretrained_files
from teaapp.task_spec import SIMULATED_TASK_NAME, get_task_spec
from teaapp.vision.decoding import resize_long_side
from teaapp.vision.encoding import encode_image

DEMO_START_TIME = datetime(2026, 5, 3, 18)
PHOTO_SIZE_PX = (512, 384)
PHOTO_INTERVAL_MINUTES = 70


@cache
def simulate_demo_batches() -> tuple[BatchStatus, BatchStatus, list[bytes]]:
    """Return a batch in its last cooling, a slower complete one, and the first's thumbnails."""
    current, thumbnails = _simulate_batch(seed=41, photo_count=9, speed=1.15)
    earlier, _ = _simulate_batch(seed=7, photo_count=12, speed=0.9)
    return current, earlier, thumbnails


def _simulate_batch(seed: int, photo_count: int, speed: float) -> tuple[BatchStatus, list[bytes]]:
    """Render photos and run the usual inference on them. `speed` shortens stages 3 to 5."""
    model = load_model(get_pretrained_files(SIMULATED_TASK_NAME))
    batch = Batch(0, SIMULATED_TASK_NAME, "", "", "", PAPER_SCHEDULE, 0, DEMO_START_TIME)
    durations = compute_planned_durations(PAPER_SCHEDULE, {}, 0) / [1, 1, speed, speed, speed]

    def simulate_photo(index: int) -> tuple[PhotoObservation, bytes]:
        minutes = index * PHOTO_INTERVAL_MINUTES
        stage = np.interp(minutes, [0, *durations.cumsum()], [1, 1.5, 2.5, 3.5, 4.5, 5.5])
        scene = draw_scene(seed, float(stage), size=PHOTO_SIZE_PX, layout="shoot", surface="paper")
        result = run_inference(model, encode_image(scene.photo, ".jpg"))
        browning = result.preprocessed.browning
        assert browning
        observation = PhotoObservation(
            BatchPhoto(
                index, "", batch.to_timestamp(minutes), str(round(stage)), is_unlabelled=False
            ),
            np.array(list(result.probabilities.values())),
            browning.affected_fraction,
            browning.edge_fraction,
        )
        thumbnail = resize_long_side(scene.photo, THUMBNAIL_SIDE_PIXELS)
        return observation, encode_image(thumbnail, ".jpg")

    photos, thumbnails = zip(*parallel_map(simulate_photo, range(photo_count)), strict=True)
    kinds: list[EventKind] = ["shake", "rest"]
    step_starts = accumulate(np.ravel(PAPER_SCHEDULE)[:-1].tolist(), initial=0)
    observations = BatchObservations(
        batch=batch,
        stages=model.classes,
        has_schedule=True,
        events=[
            BatchEvent(index, kinds[index % 2], None, batch.to_timestamp(start))
            for index, start in enumerate(step_starts)
        ],
        photo_observations=list(photos),
        # Simulated photos are in distribution for the model that was trained on synthetic data.
        model_card=model.card.replace_fields(synthetic_only=False),
        observation_model=ObservationModel.from_prior(6, 0.5),
        historical_durations=np.empty((0, 5)),
        ready_stage=get_task_spec(SIMULATED_TASK_NAME).ready_class,
    )
    return BatchStatus(observations, photos[-1].photo.taken_at), list(thumbnails)
