"""The checks that every request passes before any route, Gradio's included.

Gradio's own login has no roles, and serves each file in its cache to everyone. So this middleware
authenticates the caller, saves their uploads itself, and lets them fetch only their own files.
"""

import json
import re
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.types import Message as Event

from teaapp.i18n.messages import UserError, describe_disk_error
from teaapp.settings import Settings
from teaapp.web.context import CONTEXT_SCOPE_KEY, AccessLevel, RequestContext
from teaapp.web.errors import REQUEST_TOO_LARGE, build_error_response
from teaapp.web.uploads import MAX_UPLOAD_BYTES, UploadNotFoundError

VISITOR_COOKIE_NAME = "teaapp"
VISITOR_COOKIE_SECONDS = 24 * 60 * 60
_PREDICTION_POST = re.compile("/gradio_api/(queue/join|(call|run|api)/.+)")
# The paths that take a body, and its limit in bytes. An import of 200,000 files names them all.
_BODY_LIMITS = {
    re.compile("/gradio_api/upload/?"): MAX_UPLOAD_BYTES,
    re.compile("/api/imports"): 50_000_000,
    re.compile("/api/.+"): 1_000_000,
    re.compile("/login|/logout|/gradio_api/(cancel|reset/?)"): 100_000,
    _PREDICTION_POST: 100_000,
}
_PUBLIC_PATHS = re.compile(r"/(app/.*|favicon\.ico|gradio_api/startup-events)")
_FILE_ROUTE = re.compile(r"/gradio_api/(?:file[=/]|proxy=)(.*)", re.DOTALL)
RouteHandler = Callable[[Request], Awaitable[Response]]


class AuthBackend(Protocol):
    """Identifies callers: see `TeamAuthBackend` and `DemoAuthBackend`."""

    public_routes: Mapping[str, RouteHandler]  # by path; they are open to all

    def authenticate(self, request: Request) -> RequestContext | None:
        """Return the caller's context, or None if unknown. May block, and raise `UserError`."""

    def challenge(self, request: Request) -> Response | None:
        """Return the response to an unknown caller, or None to admit them as a new visitor."""


def get_visitor_token(request: Request) -> str | None:
    """Return the token that was issued to a new visitor. It grants nothing by itself."""
    token = request.cookies.get(VISITOR_COOKIE_NAME, "")
    return token if re.fullmatch("[0-9a-f]{64}", token) else None


def format_cookie(
    request: Request, token: str, max_age_seconds: int, name: str = VISITOR_COOKIE_NAME
) -> str:
    """Return a Set-Cookie value. In a Space's frame only a partitioned cookie is kept."""
    attributes = "SameSite=Lax; Secure" if request.url.scheme == "https" else "SameSite=Lax"
    if Settings().space:
        attributes = "SameSite=None; Secure; Partitioned"
    return f"{name}={token}; Path=/; Max-Age={max_age_seconds}; HttpOnly; {attributes}"


class AccessMiddleware:
    """Checks each request's origin, size and caller, and stores its `RequestContext`."""

    def __init__(self, app: ASGIApp, auth_backend: AuthBackend) -> None:
        self._app = app
        self._auth_backend = auth_backend

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if scope["type"] != "http" or _PUBLIC_PATHS.fullmatch(scope["path"]):
            return await self._app(scope, receive, send)
        max_bytes = next(
            (size for route, size in _BODY_LIMITS.items() if route.fullmatch(scope["path"])), 0
        )
        request = Request(scope, receive := _limit_body(receive, max_bytes))
        try:
            response = await self._check_request(request, max_bytes)
        except UserError as error:
            response = build_error_response(request, 503, error.message)
        except OSError as error:
            response = build_error_response(request, 507, describe_disk_error(error))
        except (HTTPException, ClientDisconnect):  # a form that is malformed, too long or cut short
            response = Response(status_code=400)
        if response is not None:
            return await response(scope, receive, send)
        if _is_prediction_post(request):
            receive = _replay_body(await request.body(), receive)

        if CONTEXT_SCOPE_KEY not in scope:  # `challenge` admitted a new visitor
            send = _issue_visitor_cookie(request, send)
        return await self._app(scope, receive, send)

    async def _check_request(self, request: Request, max_bytes: int) -> Response | None:
        """Return a response that ends the request, or None to pass it on to its route."""
        path, headers = request.scope["path"], request.headers
        is_write = request.method not in ("GET", "HEAD")
        # Another origin's page would act in the user's name. It could read responses too, because
        # Gradio's CORS rules trust every port of localhost.
        is_cross_origin = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_cross_origin and (is_write or path.startswith("/api/")):
            return Response(status_code=403)
        if is_write:
            if not max_bytes:
                return Response(status_code=403)
            if int(headers.get("content-length", 0)) > max_bytes:
                return build_error_response(request, 413, REQUEST_TOO_LARGE)
        if handler := self._auth_backend.public_routes.get(path):
            return await handler(request)
        if not (context := await run_in_threadpool(self._auth_backend.authenticate, request)):
            return self._auth_backend.challenge(request)
        request.scope[CONTEXT_SCOPE_KEY] = context
        if path.rstrip("/") == "/gradio_api/upload":
            return await _handle_upload(request, context)
        try:
            if file := _FILE_ROUTE.fullmatch(path):
                context.uploads.resolve_path(file[1])
            if _is_prediction_post(request):
                _check_named_files(await request.body(), context)
        except UploadNotFoundError:
            return Response(status_code=403)
        return None


def _is_prediction_post(request: Request) -> bool:
    return request.method == "POST" and bool(_PREDICTION_POST.fullmatch(request.scope["path"]))


def _check_named_files(body: bytes, context: RequestContext) -> None:
    """Allow only the caller's uploads. Gradio would download a URL before calling the endpoint."""

    def check_object(fields: dict[str, Any]) -> None:
        if "path" in fields:
            context.uploads.resolve_path(str(fields["path"]))

    try:
        json.loads(body, object_hook=check_object)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400) from error


def _issue_visitor_cookie(request: Request, send: Send) -> Send:
    """Wrap `send` to set a cookie with a new visitor token."""
    cookie = format_cookie(request, secrets.token_hex(32), VISITOR_COOKIE_SECONDS)

    async def send_with_cookie(event: Event) -> None:
        if event["type"] == "http.response.start":
            MutableHeaders(scope=event).append("set-cookie", cookie)
        await send(event)

    return send_with_cookie


def _replay_body(body: bytes, receive: Receive) -> Receive:
    unread: list[Event] = [{"type": "http.request", "body": body}]

    async def receive_next() -> Event:
        return unread.pop() if unread else await receive()

    return receive_next


def _limit_body(receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to enforce `max_bytes` on a body that has no Content-Length."""

    async def receive_counted() -> Event:
        nonlocal max_bytes
        event = await receive()
        if (max_bytes := max_bytes - len(event.get("body", b""))) < 0:
            raise HTTPException(413)
        return event

    return receive_counted


async def _handle_upload(request: Request, context: RequestContext) -> Response:
    """Save the form's `files` field and return its path in a list, as Gradio's route does."""
    async with request.form(max_files=1) as form:
        if not isinstance(file := form.get("files"), UploadFile):
            return Response(status_code=400)
        try:
            await run_in_threadpool(context.uploads.charge_quota, file.size or 0)
        except UserError as error:
            return build_error_response(request, 429, error.message)
        path = await run_in_threadpool(context.uploads.save_upload, file.file, file.filename)
    if context.access_level == AccessLevel.ANONYMOUS:  # bounded even if no prediction follows
        await run_in_threadpool(context.uploads.mark_transient, path.parent)
    return JSONResponse([str(path)])
