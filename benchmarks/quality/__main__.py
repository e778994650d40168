"""`python -m benchmarks.quality DATA [SPLIT]` prints the tables in docs/disease.md and masks.md."""

import sys
from pathlib import Path

from benchmarks.quality import lesions, predictions
from teaapp.datasets.imagefolder import list_labelled_entries
from teaapp.inference.predictor import load_model
from teaapp.storage.repositories.versions import get_pretrained_files


def main(data_directory: Path, split: str = "test") -> None:
    """Print both tables for the `split` of the real photos in `data_directory`."""
    photos = [
        photo
        for photo in list_labelled_entries(data_directory / "disease")[0]
        if photo.split == split
    ]
    coffee_paths = sorted((data_directory / "lesion_masks" / split).glob("*.jpg"))
    model = load_model(get_pretrained_files("disease"))
    for rows in (
        predictions.measure_predictions(model, data_directory, photos, coffee_paths),
        lesions.measure_masks(data_directory, photos, coffee_paths),
    ):
        print("\n| What | Measured (95% interval) |\n|---|---|")
        for title, value in rows:
            print(f"| {title} | {value} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
