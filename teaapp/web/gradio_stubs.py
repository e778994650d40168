"""Stopping Gradio from regenerating its type stubs, which takes a third of its import time.

Gradio parses the source of each component class as it is defined, and rewrites the `.pyi` file
beside it. That serves authors of custom components, and has no setting.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_GENERATOR_MODULE_NAME = "gradio.component_meta"


class _PatchingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["create_or_modify_pyi"] = lambda *_args, **_kwargs: None


class _PatchingFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _GENERATOR_MODULE_NAME:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PatchingLoader(name, spec.loader.path)
        return spec


def disable_stub_generation() -> None:
    """Patch Gradio while it is imported. This has no effect if it already has been."""
    sys.meta_path.insert(0, _PatchingFinder())
