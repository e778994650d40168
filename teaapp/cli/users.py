"""`teaapp user`."""

import sys
from typing import Annotated, Literal

import typer

from teaapp import accounts
from teaapp.cli.console import print_line
from teaapp.storage.workspace import Workspace

app = typer.Typer()


@app.command("add")
def add_user(
    name: str,
    role: Annotated[
        Literal["labeller", "admin"] | None, typer.Option(help="Default: as before, or labeller.")
    ] = None,
) -> None:
    """Add someone, or give them a new password. It is asked for, or read from a pipe."""
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    accounts.save_user(Workspace(), name, role, password)
    print_line(f"{name} can sign in.")


@app.command("list")
def list_users() -> None:
    """Show each person's role."""
    for user in accounts.load_users(Workspace()):
        print_line(f"{user.role:8}  {user.name}")


@app.command("remove")
def remove_user(name: str) -> None:
    """Sign someone out for good. Their labels stay."""
    accounts.remove_user(Workspace(), name)
    print_line(f"{name} can no longer sign in.")
