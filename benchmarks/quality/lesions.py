"""The accuracy of the leaf mask and of the affected fraction."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.quality.figures import Row, format_mean, format_proportion
from benchmarks.quality.scenes import composite_on_surface, downscale_photo
from teaapp.concurrency import parallel_map
from teaapp.datasets.entries import DatasetEntry
from teaapp.inference.preprocessing import preprocess_image
from teaapp.simulator.backgrounds import SURFACES
from teaapp.vision.config import PreprocessingConfig
from teaapp.vision.decoding import decode_photo

MAX_HEALTHY_AFFECTED_FRACTION = 0.02  # the target for a healthy leaf


def measure_masks(
    data_directory: Path, photos: Sequence[DatasetEntry], coffee_paths: Sequence[Path]
) -> Iterator[Row]:
    """Yield the rows of the table in docs/masks.md."""
    for surface in (None, *SURFACES, "hand"):
        ious, errors = zip(
            *parallel_map(partial(_compare_with_annotation, surface), coffee_paths), strict=True
        )
        condition = f"on simulated {surface}" if surface else "as shot"
        yield (
            f"Coffee leaves {condition}",
            f"IoU {format_mean(ious, 3)}; {format_mean(errors, 1)} points off",
        )

    healthy = [
        photo.path.read_bytes()
        for photo in photos
        if (photo.source_directory, photo.label) == ("india", "healthy")
    ]
    on_wood = list(parallel_map(partial(composite_on_surface, surface="wood"), healthy))
    for condition, leaves in (("their paper", healthy), ("simulated wood", on_wood)):
        is_under_target = (
            0 <= affected_fraction < MAX_HEALTHY_AFFECTED_FRACTION
            for affected_fraction in parallel_map(_measure_affected_fraction, leaves)
        )
        yield f"Healthy Indian leaves under 2%, on {condition}", format_proportion(is_under_target)

    originals = [path.read_bytes() for path in sorted((data_directory / "full_size").iterdir())]
    differences = [
        _measure_affected_fraction(original)
        - _measure_affected_fraction(
            downscale_photo(original, decode_photo(original).original_long_side_px // 4)
        )
        for original in originals
    ]
    yield (
        f"Full against quarter size, {len(differences)} photos",
        f"{100 * max(map(abs, differences)):.1f} points at most",
    )


def _measure_affected_fraction(data: bytes) -> float:
    """Return the affected fraction, or -1 if there is no leaf."""
    browning = preprocess_image(data, PreprocessingConfig()).browning
    return browning.affected_fraction if browning else -1


def _compare_with_annotation(surface: str | None, path: Path) -> tuple[float, float]:
    """Return the leaf mask's IoU, and the affected fraction's error in percentage points."""
    annotation = decode_photo(path.with_name(f"{path.stem}_mask.png").read_bytes()).pixels
    true_mask = annotation.sum(2) > 90
    data = path.read_bytes()
    preprocessed = preprocess_image(
        composite_on_surface(data, surface, true_mask) if surface else data, PreprocessingConfig()
    )
    predicted_mask = preprocessed.masks.leaf
    affected_fraction = preprocessed.browning.affected_fraction if preprocessed.browning else 0
    error = abs(affected_fraction - (annotation[..., 0] > 127).sum() / true_mask.sum())
    return (predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum(), 100 * error
