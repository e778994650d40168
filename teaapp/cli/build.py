"""`teaapp build`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from teaapp.cli.console import print_line, show_progress_bar
from teaapp.storage.workspace import Workspace


class Recipe(StrEnum):
    """The artifacts that can be rebuilt."""

    imagenet = "imagenet"
    finder = "finder"
    disease = "disease"
    stage = "stage"
    examples = "examples"


def run_recipe(
    recipe: Recipe,
    output_directory: Annotated[
        Path, typer.Option("--out", help="In a checkout: models, or assets for the examples.")
    ],
    data_directory: Annotated[
        Path,
        typer.Option("--data", help="For finder and disease: holds disease/ and lesion_masks/."),
    ] = Path("data"),
    source_name: Annotated[
        str | None, typer.Option("--only", help="For disease: one source's folder, such as kenya.")
    ] = None,
    length_scale: Annotated[
        float, typer.Option("--length", min=0.001, help="Scales the recipe's length, for a trial.")
    ] = 1.0,
) -> None:
    """Run `recipe`, and write its files to `output_directory`."""
    # These import torch, which would delay `--help` and usage errors by seconds.
    from teaapp.recipes import backbone, disease, examples, segmenter, stage
    from teaapp.recipes.release import BuildContext

    if recipe is Recipe.examples:
        photo_count = len(examples.write_example_photos(output_directory))
        print_line(f"Wrote {photo_count} simulated photos to {output_directory}.")
        return
    build_name = f"{recipe.value}-{source_name or 'all'}-{length_scale}"
    checkpoint_directory = Workspace().cache_directory / "build" / build_name
    with show_progress_bar("Building") as progress:
        context = BuildContext(output_directory, checkpoint_directory, progress, length_scale)
        card = {
            Recipe.imagenet: lambda: backbone.build_backbone(context),
            Recipe.finder: lambda: segmenter.build_segmenter(context, data_directory),
            Recipe.disease: lambda: disease.build_disease_model(
                context, data_directory / "disease", source_name
            ),
            Recipe.stage: lambda: stage.build_stage_model(context),
        }[recipe]()
    context.delete_checkpoints()
    print_line(f"Wrote {card.version} to {output_directory}. {json.dumps(card.metrics)}")
