"""A command group that imports a subcommand's module on first use, so `--help` is fast.

Typer keeps its Click classes private, so their instances are annotated as `Any`.
"""

from collections import UserDict
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from teaapp.allocator import exclude_imports_from_collection


class LazyCommand(NamedTuple):
    """A subcommand that is not imported yet. Paths are `module:attribute`, relative to `teaapp`.

    Attributes:
        import_path: Of the command's function, or of a `typer.Typer` with further subcommands.
        help_text: Shown in the list of commands, and in the command's `--help`.
        before_import: Of a function that is called first, to start work that overlaps the import.
    """

    import_path: str
    help_text: str
    before_import: str | None = None


def _import_attribute(path: str) -> Any:
    with exclude_imports_from_collection():
        return resolve_name(f"teaapp.{path}")


class _CommandLoader(UserDict[str, Any]):
    """Stores a `LazyCommand` under each name, and returns the Click command built from it."""

    def __getitem__(self, name: str) -> Any:
        command = self.data[name]
        target = _import_attribute(command.import_path)
        parent = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
        if isinstance(target, typer.Typer):
            parent.add_typer(target, name=name, help=command.help_text, no_args_is_help=True)
        else:
            parent.command(name, help=command.help_text)(target)
        return typer.main.get_group(parent).commands[name]


class LazyGroup(TyperGroup):
    """A group whose subclass lists its subcommands in `lazy_commands`."""

    lazy_commands: ClassVar[Mapping[str, LazyCommand]]

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.commands = _CommandLoader(self.lazy_commands)

    def list_commands(self, ctx: Any) -> list[str]:
        """Return the subcommands' names without importing them."""
        return list(self.lazy_commands)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Import and return the subcommand that is about to run, or None if it is unknown."""
        command = self.lazy_commands.get(cmd_name)
        if command and command.before_import:
            _import_attribute(command.before_import)()
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the subcommands from their help texts, without importing them."""
        stubs = [
            TyperCommand(name, help=command.help_text)
            for name, command in self.lazy_commands.items()
        ]
        TyperGroup(commands=stubs).format_commands(ctx, formatter)
