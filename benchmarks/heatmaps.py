"""Latency from a preprocessed photo to a prediction and Grad-CAM, against pytorch-grad-cam."""

import statistics
from functools import partial

import torch
from pytorch_grad_cam import GradCAM

from benchmarks.timing import SMALL_PHOTO_SIZE, BenchmarkContext, measure_seconds, print_result_row
from teaapp import paths
from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.cam import compute_input_heatmap
from teaapp.inference.pipeline import run_inference_on_preprocessed
from teaapp.inference.predictor import Model, load_model
from teaapp.inference.preprocessing import PreprocessedImage, preprocess_image
from teaapp.inference.torch_loader import load_module
from teaapp.vision.roi import build_model_input


def explain_with_teaapp(model: Model, preprocessed: PreprocessedImage) -> None:
    """Predict with ONNX Runtime, and compute Grad-CAM in closed form."""
    result = run_inference_on_preprocessed(model, preprocessed)
    compute_input_heatmap(result, result.top_class)


def explain_with_library(cam: GradCAM, model: Model, preprocessed: PreprocessedImage) -> None:
    """Predict and compute Grad-CAM with torch and pytorch-grad-cam."""
    image = build_model_input(preprocessed.roi, model.card.preprocessing)
    cam(torch.tensor(image).permute(2, 0, 1)[None].float(), None)


def run_benchmark(context: BenchmarkContext) -> None:
    """Print the median latency of both implementations for each shipped model."""
    for task, title in (("stage", "T-GSR"), ("disease", "IterationVIT")):
        model = load_model(ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, task))
        module = load_module(model.files)
        photos = context.create_unique_photos(SMALL_PHOTO_SIZE, 40)
        preprocessed_images = [
            preprocess_image(photo.read_bytes(), model.card.preprocessing) for photo in photos
        ]
        teaapp_seconds, library_seconds = (
            statistics.median(
                measure_seconds(partial(explain, model, preprocessed))
                for preprocessed in preprocessed_images
            )
            for explain in (
                explain_with_teaapp,
                partial(explain_with_library, GradCAM(module, [module.features])),
            )
        )
        print_result_row(f"Answer and Grad-CAM, {title}", teaapp_seconds, library=library_seconds)
