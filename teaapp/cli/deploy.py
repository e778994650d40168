"""`teaapp deploy`."""

from typing import Annotated

import typer

from teaapp.cli.console import RepositoryArgument, print_line
from teaapp.deploy import deploy_space


def deploy_app(
    repository: RepositoryArgument,
    public: Annotated[bool, typer.Option("--public", help="If it is new, let anyone in.")] = False,
) -> None:
    """Upload the source to the Space `repository`, and print its URL."""
    print_line(f"Uploaded. It builds at {deploy_space(repository, public=public)}")
