"""`teaapp serve`."""

from typing import Annotated

import typer

from teaapp.allocator import exclude_imports_from_collection, limit_malloc_arenas


def serve_app(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 7860.")
    ] = None,
    lan: Annotated[
        bool, typer.Option("--lan", help="Serve phones on this network, by HTTPS, with sign-in.")
    ] = False,
) -> None:
    """Run the web server until it is interrupted."""
    limit_malloc_arenas()  # must precede the imports, which can start threads
    with exclude_imports_from_collection():
        from teaapp.storage.workspace import Workspace
        from teaapp.web import server

    server.serve(Workspace(), port, lan_enabled=lan)
