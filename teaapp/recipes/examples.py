"""Builds `assets/examples`: one simulated shoot per stage, for users without tea leaves."""

from pathlib import Path

from teaapp.files.atomic import write_atomic
from teaapp.simulator.scene import draw_scene
from teaapp.vision.encoding import encode_image

EXAMPLE_SEED = 41


def write_example_photos(asset_directory: Path) -> list[Path]:
    """Write the example photos to `asset_directory/examples`, and return their paths."""
    paths = []
    for stage in range(1, 7):
        scene = draw_scene(EXAMPLE_SEED, stage, size=(1024, 768), layout="shoot", surface="paper")
        paths.append(asset_directory / "examples" / f"simulated-stage-{stage}.jpg")
        write_atomic(paths[-1], encode_image(scene.photo, ".jpg"))
    return paths
