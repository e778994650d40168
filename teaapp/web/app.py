"""Assembling the application: its middleware, routes, static files and /predict."""

from pathlib import Path

import gradio as gr
from fastapi import Request
from fastapi.responses import FileResponse, HTMLResponse, Response
from starlette.middleware import Middleware
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from teaapp.concurrency import MAX_THREADS
from teaapp.web.context import PageRenderer, get_request_language
from teaapp.web.errors import install_error_handlers
from teaapp.web.idempotency import IdempotencyMiddleware
from teaapp.web.middleware import AccessMiddleware, AuthBackend
from teaapp.web.plots import PLOTLY_JS_PATH
from teaapp.web.predict_endpoint import predict
from teaapp.web.queue_stream import QueueStreamMiddleware
from teaapp.web.routers import batch, data, label, models, photos, read, shell, survey

STATIC_DIRECTORY = Path(__file__).parent / "static"
ROUTERS = [module.router for module in (shell, read, batch, survey, label, photos, models, data)]


class _RevalidatedStaticFiles(StaticFiles):
    """Makes browsers check each file's ETag, so that an upgrade never mixes two versions."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["cache-control"] = "no-cache"
        if path.endswith(".js"):  # the Windows registry may map it to text/plain
            response.headers["content-type"] = "text/javascript; charset=utf-8"
        return response


def create_app(auth_backend: AuthBackend) -> gr.Server:
    """Build the server. `auth_backend` decides whose workspace each request uses."""
    app = gr.Server(
        title="teaapp",
        docs_url=None,
        redoc_url=None,
        middleware=[
            Middleware(AccessMiddleware, auth_backend=auth_backend),
            Middleware(IdempotencyMiddleware),
            Middleware(QueueStreamMiddleware),
        ],
    )
    install_error_handlers(app)
    app.add_api_route("/", get_index, methods=["GET", "HEAD"], include_in_schema=False)
    app.add_api_route("/app/plotly.js", get_plotly_script, include_in_schema=False)
    app.mount("/app", _RevalidatedStaticFiles(directory=STATIC_DIRECTORY))
    for router in ROUTERS:
        app.include_router(router, prefix="/api")
    app.api(predict, name="predict", concurrency_limit=MAX_THREADS)
    return app


def get_index(request: Request) -> HTMLResponse:
    """Return the document. Its scripts fetch the shell and the page that the address names."""
    html = PageRenderer(get_request_language(request), "").render(
        "index", styles=_list_static_files("*.css"), scripts=_list_static_files("*.js")
    )
    return HTMLResponse(html, headers={"cache-control": "no-store"})


def get_plotly_script() -> FileResponse:
    """Serve the copy of Plotly that its Python package ships."""
    return FileResponse(PLOTLY_JS_PATH, media_type="text/javascript")


def _list_static_files(pattern: str) -> list[str]:
    paths = STATIC_DIRECTORY.rglob(pattern)
    return sorted(path.relative_to(STATIC_DIRECTORY).as_posix() for path in paths)
