"""The messages that the database stores, each under a permanent code.

A row holds only the code and its parameters, so a sentence can be reworded freely. Renaming a code
or one of its parameters needs a migration.
"""

from typing import Any

from teaapp.i18n.messages import MESSAGES_BY_CODE, Message, define_message


def serialize_message(message: Message) -> dict[str, Any]:
    """Return `message` as JSON. One without a code is kept as the English cause of an `ERROR`."""
    if message.code is None:
        return serialize_message(ERROR.with_values(cause=str(message)))
    parameters = {
        name: serialize_message(value) if isinstance(value, Message) else value
        for name, value in message.values.items()
    }
    return {"code": message.code, "parameters": parameters}


def deserialize_message(stored: dict[str, Any]) -> Message:
    """Return the message with the stored code and parameters."""
    parameters = {
        name: deserialize_message(value) if isinstance(value, dict) else value
        for name, value in stored["parameters"].items()
    }
    return MESSAGES_BY_CODE[stored["code"]].with_values(**parameters)


ERROR = define_message("error", "Error: %(cause)s")

# Files
FILE_EMPTY = define_message("file_empty", "The file is empty. Copy or take the photo again.")
FILE_TOO_LARGE = define_message(
    "file_too_large", "The file is too large: the limit is %(limit)s MB. Send a smaller copy."
)
FILE_UNREADABLE = define_message("file_unreadable", "The file cannot be opened: %(cause)s.")
IMAGE_TOO_LARGE = define_message(
    "image_too_large",
    "The photo is too large: the limit is %(limit)s megapixels. Send a smaller copy.",
)
FILE_NOT_IMAGE = define_message(
    "file_not_image",
    "The file is not a photo, or its start is damaged. Use JPEG, PNG, HEIC, WebP, AVIF, TIFF or"
    " BMP.",
)
FILE_TRUNCATED = define_message(
    "file_truncated", "The file is truncated or damaged. Copy it again."
)
STORED_PHOTO_DAMAGED = define_message(
    "stored_photo_damaged",
    "The stored photo %(path)s is missing or damaged. Add the same photo again to repair it.",
)
UPLOAD_MISSING = define_message("upload_missing", "The file could not be sent. Add it again.")
PHOTO_IN_BIN = define_message(
    "photo_in_bin", "This photo is in the bin. An admin can restore it under Photos."
)
MODEL_FILE_DAMAGED = define_message(
    "model_file_damaged",
    "The model file %(file)s is missing, damaged or from a newer teaapp. Train again, or run "
    "teaapp doctor.",
)
DATABASE_UNUSABLE = define_message(
    "database_unusable", "The database %(file)s cannot be used: %(cause)s."
)

# Abstention
STARTER_MODEL = define_message(
    "starter_model",
    "This starter model has never seen real Tieguanyin, only simulated shoots. Label five "
    "photos of each stage, and a model fitted on yours takes its place.",
)
MODEL_NOT_VALIDATED = define_message(
    "model_not_validated",
    "This model has not yet been checked on a batch that it did not learn from, so it may be "
    "judging by the lighting instead of the leaves. Label the stages of a second batch.",
)
NO_LEAF = define_message(
    "no_leaf", "No leaf was found. Lay the leaves on a plain sheet and photograph from above."
)
OUT_OF_DISTRIBUTION = define_message(
    "out_of_distribution",
    "This looks like nothing that the model was taught. Lay the subject on a plain sheet and "
    "photograph it from above, or label photos like this one to teach it.",
)
UNFAMILIAR_PHOTO = define_message(
    "unfamiliar_photo",
    "This differs from the photos that the model was taught, so its guess is not safe. Try "
    "again on a plain sheet in even light, or label it to teach the model.",
)
CLUTTERED_SCENE = define_message(
    "cluttered_scene",
    "No leaf stands out from its surroundings. Lay it on a plain sheet and photograph all of "
    "it, or label photos like this one to teach the model.",
)
SEVERAL_LEAVES = define_message(
    "several_leaves", "There are several leaves here. Pick one, or photograph one at a time."
)
LOW_CONFIDENCE = define_message(
    "low_confidence",
    "The model is not confident enough to answer. Check by eye, or photograph another from the "
    "same lot.",
)
RETIRED_CLASS = define_message(
    "retired_class", "It looks like a class that has been retired. Check by eye."
)
PHOTO_DARK = define_message("photo_dark", "The photo is too dark. Take it again in better light.")
SUBJECT_SMALL = define_message(
    "subject_small",
    "What you photographed covers too few pixels. Move closer, or send the original photo.",
)
LEAF_DISTANT = define_message(
    "leaf_distant", "The leaf is too far away. Move closer, until it fills half of the frame."
)
PHOTO_NOISY = define_message("photo_noisy", "The photo is grainy. Take it again in better light.")
PHOTO_BLURRED = define_message(
    "photo_blurred", "The photo is blurred. Hold the phone still and tap the leaf to focus."
)

# Promotion decisions
FORGETS_CLASSES = define_message(
    "forgets_classes", "It would forget classes that the model in use knows."
)
TOO_FEW_HELD_OUT = define_message(
    "too_few_held_out",
    "Too few photos could be set aside to test a retrained model. That takes ten, from batches "
    "that it does not learn from.",
)
ACCURACY_COMPARED = define_message(
    "accuracy_compared",
    "It got %(new)s%% of %(count)s held-out photos right; the model before it, %(old)s%%.",
)
ACCURACY_AT_CHANCE = define_message(
    "accuracy_at_chance",
    "It did no better than guessing: %(new)s%% of %(count)s held-out photos. Check the labels, "
    "and any thresholds that you saved.",
)
TOO_FEW_PHOTOS = define_message(
    "too_few_photos",
    "There are too few different photos to test it yet.",
)
GAP_WITHIN_CHANCE = define_message("gap_within_chance", "%(scores)s The gap is within chance.")
TOO_FEW_GROUPS = define_message(
    "too_few_groups", "Its photos come from too few batches to test it fairly yet."
)
ACCURACY_MEASURED = define_message(
    "accuracy_measured", "It got %(new)s%% of %(count)s held-out photos right."
)
NO_LABELS = define_message("no_labels", "There are no labelled photos to learn from yet.")
TOO_FEW_CLASSES = define_message("too_few_classes", "Label photos of at least two classes first.")
TOO_FEW_STAGE_LABELS = define_message(
    "too_few_stage_labels", "Five photos of each stage are needed first. Still short: %(stages)s."
)
MODEL_PULLED = define_message("model_pulled", "Pulled from %(name)s.")
MODEL_SELECTED = define_message("model_selected", "Version %(name)s was put in use by hand.")

# Runs
READING_PHOTOS = define_message("reading_photos", "Reading the photos")
TRAINING_HEAD = define_message("training_head", "Learning from the labels")
TRAINING_NETWORK = define_message("training_network", "Retraining the network")
PHOTOS_SKIPPED = define_message(
    "photos_skipped",
    "%(reason)s Photos left out, since their files are missing or damaged: %(count)s.",
)
TRAINING_FAILED = define_message("training_failed", "Training failed: %(cause)s")
TRAINING_ABANDONED = define_message(
    "training_abandoned",
    "Training stopped unexpectedly several times, and was given up. Check the free memory, and "
    "try again.",
)
TRAINING_CANCELLED = define_message("training_cancelled", "Stopped on request.")
OUT_OF_MEMORY = define_message(
    "out_of_memory",
    "There is not enough memory. Close other programs or raise the memory limit, and try again.",
)

# Photos that a watched directory could not add
NO_BATCH_AT_TIME = define_message(
    "no_batch_at_time",
    "It is dated %(time)s, when no batch was running. Change the batch's start, or set the "
    "camera's clock. A photo without a capture time is dated by its file.",
)
SEVERAL_BATCHES_AT_TIME = define_message(
    "several_batches_at_time",
    "It was taken at %(time)s, when several batches were running. Add it to its own.",
)
CAPTURE_TIME_IN_FUTURE = define_message(
    "capture_time_in_future", "Its time, %(time)s, has not come yet. Set the camera's clock."
)
BATCH_FULL = define_message("batch_full", "A batch can have at most %(limit)s photos.")
NO_BATCHES = define_message("no_batches", "Start a batch first.")
BATCH_DELETED = define_message("batch_deleted", "That batch has been deleted.")
