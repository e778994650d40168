"""Pushing models to the Hugging Face Hub and pulling them. Photos are never uploaded."""

from pathlib import Path

import numpy as np

from teaapp.hub_client import open_hub_client
from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.inference.abstention import check_abstention
from teaapp.inference.artifacts import HEAD_TENSOR_PREFIXES, IMAGENET_FILES, ModelCard, ModelFiles
from teaapp.inference.pipeline import run_inference
from teaapp.inference.predictor import load_model
from teaapp.models.versions import get_model_version
from teaapp.networks.registry import ARCHITECTURES
from teaapp.paths import ASSET_DIRECTORY
from teaapp.storage.repositories import tasks
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.versions import (
    TrainingRecord,
    generate_version_name,
    get_pretrained_files,
    insert_version,
)
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import normalize_spelling, validate_name
from teaapp.tasks.service import check_classes, create_task_with_classes, load_task, load_task_names
from teaapp.tasks.spellings import build_task_spellings, find_new_classes

MODEL_FILE_STEMS = ("model", "network", "fallback")
MAX_DOWNLOAD_BYTES = 300_000_000


def push_to_hub(
    workspace: Workspace, task_name: str, repository: str, version: str | None, *, public: bool
) -> str:
    """Upload `version`, by default the active one, and return the repository's full name."""
    files = get_model_version(workspace, task_name, version).files
    task = load_task(workspace, task_name)
    card = files.load_card()
    network = files.get_network_files()
    fallback = files.get_fallback_files()
    with workspace.open_scratch_directory() as directory:
        parts = {"network": network}
        fallback_stem = None
        if fallback:
            fallback_stem = "network" if fallback == network else "fallback"
            parts[fallback_stem] = fallback
        uploaded_card = card.replace_fields(
            base_version="network",
            fallback=fallback_stem,
            classes=tuple(map(task.resolve_class_name, card.classes)),
        )
        ModelFiles(directory, "model").write_model(
            uploaded_card, files.load_tensors(*HEAD_TENSOR_PREFIXES)
        )
        for stem, part_files in parts.items():
            ModelFiles(directory, stem).write_model(
                part_files.load_card(), part_files.load_tensors(), part_files.read_onnx_graph()
            )
        (directory / "README.md").write_text(_render_readme(card), encoding="utf-8")
        with open_hub_client(repository) as hub:
            name = hub.create_repo(repository, private=not public, exist_ok=True).repo_id
            if not public and not hub.model_info(name).private:
                raise UserError("%(name)s is public. Choose another, or allow that.", name=name)
            hub.upload_folder(repo_id=name, folder_path=directory, commit_message=card.version)
    return name


def _render_readme(card: ModelCard) -> str:
    return (
        f"# {card.version}\n\nA teaapp model: `teaapp model pull --task TASK OWNER/NAME`.\n\n"
        f"- Data: {card.training_data}\n- Credit: {card.credit}\n- Licence: {card.licence}\n"
    )


def pull_from_hub(workspace: Workspace, task_name: str, repository: str) -> str:
    """Download and activate a model, creating its task or classes, and return its version."""
    with workspace.open_scratch_directory() as directory:
        _download_model_files(repository, directory)
        files = ModelFiles(directory, "model")
        card = _validate_download(files, task_name, repository)
        if task_name not in load_task_names(workspace):
            task_name = create_task_with_classes(
                workspace, task_name, list(dict.fromkeys(card.classes)), ordered=card.ordered
            ).name
        network = files.get_network_files()
        fallback_files = files.get_fallback_files()
        fallback = (
            _install_network(workspace, task_name, fallback_files, None) if fallback_files else None
        )
        base_version = (
            fallback
            if fallback_files == network
            else _install_network(workspace, task_name, network, fallback)
        )
        version = generate_version_name(task_name)
        with workspace.begin_write(exclusive=True) as connection:
            task = tasks.get_task(connection, task_name)
            new_classes = find_new_classes(card.classes, task)
            check_classes([*task.classes, *new_classes])
            task = tasks.insert_classes(connection, task, new_classes)
            classes = tuple(
                build_task_spellings(task)[normalize_spelling(name)] for name in card.classes
            )
            ModelFiles(workspace.model_directory, version).write_model(
                card.replace_fields(
                    version=version,
                    base_version=base_version,
                    fallback=fallback,
                    classes=classes,
                    metrics={},
                ),
                files.load_tensors(),
            )
            is_shipped = base_version in (
                IMAGENET_FILES.load_card().version,
                get_pretrained_files(task_name).load_card().version,
            )
            reason = codes.MODEL_PULLED.with_values(name=repository)
            insert_version(
                connection,
                task,
                version,
                "pulled",
                reason,
                TrainingRecord(network_version=None if is_shipped else base_version),
            )
            enqueue_run(connection, task, "review")
    return version


def _download_model_files(repository: str, directory: Path) -> None:
    expected_names = {
        f"{stem}{suffix}" for stem in MODEL_FILE_STEMS for suffix in (".json", ".safetensors")
    }
    with open_hub_client(repository) as hub:
        info = hub.model_info(repository, files_metadata=True)
        files = [file for file in info.siblings or () if file.rfilename in expected_names]
        if sum(file.size or 0 for file in files) > MAX_DOWNLOAD_BYTES:
            raise UserError(
                "%(file)s is over %(limit)s MB.", file=repository, limit=MAX_DOWNLOAD_BYTES // 10**6
            )
        for file in files:
            hub.hf_hub_download(repository, file.rfilename, revision=info.sha, local_dir=directory)


def _validate_download(files: ModelFiles, task_name: str, repository: str) -> ModelCard:
    """Return the card of untrusted `files`, which must be self-contained and run on a photo."""
    try:
        card = files.load_card()
        if card.base_version != "network" or card.fallback not in (None, *MODEL_FILE_STEMS[1:]):
            raise ValueError(f"invalid {card.base_version=} or {card.fallback=}")
        for part_files in filter(None, {files.get_network_files(), files.get_fallback_files()}):
            _rebuild_onnx_graph(
                part_files, task_name, is_fallback=part_files == files.get_fallback_files()
            )
        if [validate_name(name) for name in card.classes] != list(card.classes):
            raise ValueError(f"invalid class names: {card.classes}")
        inference = run_inference(
            load_model(files), min((ASSET_DIRECTORY / "examples").glob("*.jpg")).read_bytes()
        )
        check_abstention(inference)
        if not np.isclose(sum(inference.probabilities.values()), 1):
            raise ValueError(f"probabilities do not sum to 1: {inference.probabilities}")
    except Exception as error:
        raise UserError(
            "%(name)s does not hold a model that teaapp can use.", name=repository
        ) from error
    return card


def _rebuild_onnx_graph(files: ModelFiles, task_name: str, *, is_fallback: bool) -> None:
    """Write a graph for the downloaded weights. A graph is code, so it is never downloaded."""
    card = files.load_card()
    tensors = files.load_tensors()
    if card.base_version or (card.fallback and is_fallback) or card.arch not in ARCHITECTURES:
        raise ValueError(f"unsupported {card.arch=}, {card.base_version=} or {card.fallback=}")
    if shipped := _find_shipped_match(files, task_name):
        return files.write_model(shipped.load_card(), tensors, shipped.read_onnx_graph())
    from teaapp.inference.torch_loader import load_module  # torch takes seconds to import
    from teaapp.models.onnx_graph import build_onnx_graph

    graph = build_onnx_graph(load_module(files), card)
    return files.write_model(
        card.replace_fields(version=generate_version_name(task_name), fallback=None), tensors, graph
    )


def _find_shipped_match(files: ModelFiles, task_name: str) -> ModelFiles | None:
    """Return the shipped model whose tensors equal those of `files`, or None."""
    tensors = files.load_tensors()
    for shipped in (IMAGENET_FILES, get_pretrained_files(task_name)):
        shipped_tensors = shipped.load_tensors()
        if shipped_tensors.keys() == tensors.keys() and all(
            np.array_equal(shipped_tensors[key], tensors[key]) for key in shipped_tensors
        ):
            return shipped
    return None


def _install_network(
    workspace: Workspace, task_name: str, files: ModelFiles, fallback: str | None
) -> str:
    """Copy a network into the workspace, linked to `fallback`, and return its version."""
    if not fallback:
        return files.copy_to(workspace.model_directory).name
    card = files.load_card().replace_fields(
        version=generate_version_name(task_name), fallback=fallback
    )
    ModelFiles(workspace.model_directory, card.version).write_model(
        card, files.load_tensors(), files.read_onnx_graph()
    )
    return card.version
