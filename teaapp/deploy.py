"""Uploading the application, without its data, as a Hugging Face Space."""

from functools import partial
from http import HTTPStatus
from itertools import batched
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoUrl, SpaceHardware
from huggingface_hub.errors import HfHubHTTPError

from teaapp import paths
from teaapp.hub_client import FILES_PER_COMMIT, open_hub_client

_CODE_SUFFIXES = {".py", ".po", ".html", ".css", ".js"}
_DATA_SUFFIXES = {".json", ".onnx", ".safetensors", ".jpg", ".svg", ".csv"}
_UPLOADED_SUFFIXES = _CODE_SUFFIXES | _DATA_SUFFIXES


def list_space_files() -> dict[str, Path]:
    """Map each path in the Space to its source, in a checkout or an installed wheel."""
    root = paths.PROJECT_DIRECTORY
    files = {name: root / name for name in ("app.py", "requirements.txt", "README.md", "LICENSE")}
    directories = {
        "teaapp": paths.PACKAGE_DIRECTORY,
        "models": paths.SHIPPED_MODEL_DIRECTORY,
        "assets": paths.ASSET_DIRECTORY,
    }
    for name, directory in directories.items():
        for path in directory.rglob("*"):
            is_wheel_data = path.is_relative_to(directory / paths.WHEEL_DATA_NAME)
            if path.suffix in _UPLOADED_SUFFIXES and not is_wheel_data:
                files[f"{name}/{path.relative_to(directory).as_posix()}"] = path
    return files


def deploy_space(repository: str, *, public: bool) -> str:
    """Upload the application and return the Space's URL. `public` applies only to a new Space."""
    files = list_space_files()
    with open_hub_client(repository) as hub:
        space = _create_space(hub, repository, public=public)
        remote_names = hub.list_repo_files(space.repo_id, repo_type="space")
        stale_names = [
            name for name in remote_names if name.startswith("teaapp/") and name not in files
        ]
        # `app.py` goes last, so that a new Space does not start before the upload is complete.
        names = sorted(files, key=lambda name: ("/" not in name, name))
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *map(CommitOperationDelete, stale_names),
            *(CommitOperationAdd(name, files[name]) for name in names),
        ]
        for batch in batched(operations, FILES_PER_COMMIT):
            hub.create_commit(space.repo_id, batch, commit_message="teaapp", repo_type="space")
    return str(space)


def _create_space(hub: HfApi, repository: str, *, public: bool) -> RepoUrl:
    """Use CPU hardware if the account's plan covers it, and otherwise ZeroGPU, which is free."""
    create = partial(
        hub.create_repo,
        repository,
        repo_type="space",
        space_sdk="gradio",
        private=not public,
        exist_ok=True,
    )
    try:
        return create()
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.PAYMENT_REQUIRED:
            raise
    return create(space_hardware=SpaceHardware.ZERO_A10G)
