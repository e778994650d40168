"""The same jobs as most would write them. docs/performance.md describes each.

An untrained MobileNetV3-Large takes as long as a trained one. Each job imports only what it needs.
"""

import hashlib
import shutil
import sys
from pathlib import Path
from typing import Any

from PIL import Image

CAREFUL_MAX_SIDE = 1024  # px: the careful app's images


def _load_mobilenet() -> tuple[Any, Any]:
    from torchvision import models, transforms

    transform = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor()])
    return models.mobilenet_v3_large(num_classes=9).eval(), transform


def serve_app() -> None:
    import gradio as gr
    import numpy as np
    from pytorch_grad_cam import GradCAM

    from teaapp.vision.config import PAPER_MASK_CONFIG
    from teaapp.vision.decoding import resize_image, resize_long_side
    from teaapp.vision.overlay import blend_overlay, render_heatmap_layer
    from teaapp.vision.segmentation import segment_browning

    network, transform = _load_mobilenet()

    def explain_photo(photo: Any, careful: bool) -> list[Any]:
        masks = segment_browning(
            photo, np.zeros(photo.shape[:2], bool), PAPER_MASK_CONFIG
        ).render_steps()
        with GradCAM(network, [network.features]) as cam:
            heatmap = cam(transform(Image.fromarray(photo))[None], None)[0]
            probabilities = cam.outputs.softmax(1)[0].tolist()
        del masks["leaf"]
        images = [photo, *masks.values()]
        if careful:
            images = [
                resize_long_side(image, min(CAREFUL_MAX_SIDE, max(photo.shape))) for image in images
            ]
        layer = render_heatmap_layer(resize_image(heatmap, images[0].shape[1::-1]))
        return [probabilities, *images[1:], blend_overlay(images[0], layer)]

    def decode_only(path: str) -> list[int]:
        with Image.open(path) as image:
            image.draft(None, (image.width // 4, image.height // 4))
            return list(np.asarray(image).shape)

    with gr.Blocks(analytics_enabled=False) as app:
        photo, outputs = gr.Image(), [gr.JSON(), *(gr.Image() for _ in range(6))]
        gr.Button().click(lambda p: explain_photo(p, False), photo, outputs, api_name="plain")
        gr.Button().click(lambda p: explain_photo(p, True), photo, outputs, api_name="careful")
        gr.Button().click(decode_only, gr.File(), gr.JSON(), api_name="floor")
    app.launch(quiet=True)


def _iter_batches(directory: str, transform: Any) -> Any:
    from torch.utils.data import DataLoader
    from torchvision.datasets import ImageFolder

    photos = ImageFolder(directory, transform)  # forked workers need not import torch again
    return DataLoader(photos, batch_size=16, num_workers=2, multiprocessing_context="fork")


def classify_directory(directory: str) -> None:
    """Labels only: no masks, and no check that the photo shows a leaf."""
    import torch

    network, transform = _load_mobilenet()
    with torch.inference_mode():
        for batch, _ in _iter_batches(directory, transform):
            print(network(batch).argmax(1).tolist())


def classify_with_teaapp_networks(directory: str, task: str) -> None:
    """The same loop through teaapp's own two networks, in torch. It still measures nothing."""
    import torch
    from torchvision import transforms

    from teaapp import paths
    from teaapp.inference.artifacts import ModelFiles
    from teaapp.inference.torch_loader import load_module
    from teaapp.networks.export import load_weights
    from teaapp.networks.segmenter import LeafUNet
    from teaapp.vision.roi import BACKGROUND_COLOR

    network = load_module(ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, task))
    segmenter = LeafUNet().eval()
    load_weights(segmenter, ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, "finder").load_tensors())
    transform = transforms.Compose([transforms.Resize((320, 320)), transforms.PILToTensor()])
    background = torch.tensor(BACKGROUND_COLOR).view(3, 1, 1)
    resize = transforms.Resize((224, 224))
    with torch.inference_mode():
        for batch, _ in _iter_batches(directory, transform):
            leaf = resize(segmenter(batch.float())) > 0
            print(network(torch.where(leaf, resize(batch), background).float()).argmax(1).tolist())


def copy_photos(directory: str, output_directory: str) -> None:
    Path(output_directory).mkdir()
    for path in Path(directory).rglob("*.jpg"):
        name = hashlib.sha256(path.read_bytes()).hexdigest()
        shutil.copyfile(path, Path(output_directory, name))
        with Image.open(path) as image:
            image.thumbnail((224, 224))
            image.save(Path(output_directory, f"{name}.jpg"))


def fine_tune(directory: str) -> None:
    """Ten epochs on `train`. Prints the accuracy on `test`."""
    import pandas as pd
    import timm
    import torch
    from torch.utils.data import DataLoader, Dataset
    from torchvision import transforms

    table = pd.read_csv(Path(directory, "metadata.csv"))
    table["target"] = pd.factorize(table.label)[0]

    class PhotoDataset(Dataset[Any]):
        def __init__(self, split: str, *steps: Any) -> None:
            self.rows = table[table.split == split]
            normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
            self.transform = transforms.Compose([*steps, transforms.ToTensor(), normalize])

        def __len__(self) -> int:
            return len(self.rows)

        def __getitem__(self, index: int) -> Any:
            row = self.rows.iloc[index]
            return self.transform(
                Image.open(Path(directory, row.file_name)).convert("RGB")
            ), row.target

    torch.manual_seed(0)
    network = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=9)
    augmentations = transforms.RandomResizedCrop(224, (0.6, 1)), transforms.RandomHorizontalFlip()
    batches = DataLoader(PhotoDataset("train", *augmentations), batch_size=32, shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10 * len(batches))
    for _ in range(10):
        for images, targets in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), targets).backward()
            optimizer.step()
            schedule.step()
    with torch.inference_mode():
        test = DataLoader(PhotoDataset("test", transforms.Resize((224, 224))), batch_size=32)
        print(torch.cat([network.eval()(x).argmax(1) == y for x, y in test]).float().mean().item())


if __name__ == "__main__":
    jobs: dict[str, Any] = {
        "serve": serve_app,
        "label": classify_directory,
        "match": classify_with_teaapp_networks,
        "copy": copy_photos,
        "tune": fine_tune,
    }
    jobs[sys.argv[1]](*sys.argv[2:])
