"""Authentication on a laptop or a team's server: by the start-up token, or by password."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from teaapp import accounts
from teaapp.i18n.messages import Message
from teaapp.i18n.translation import LANGUAGES
from teaapp.text import normalize_name
from teaapp.web.context import AccessLevel, PageRenderer, RequestContext, get_request_language
from teaapp.web.credentials import Credentials
from teaapp.web.errors import build_error_response
from teaapp.web.forwarding import is_visibly_proxied
from teaapp.web.middleware import RouteHandler, format_cookie, get_visitor_token
from teaapp.web.throttle import Throttle
from teaapp.web.uploads import ANONYMOUS_PREFIX

LONG_COOKIE_SECONDS = 400 * 86400  # the most that browsers allow
_OWNER_CLAIM = "owner"
# All that `gradio_client` requests to call /predict.
_PREDICTION_ROUTES = re.compile(
    r"/config|/gradio_api/(info|upload|queue/(join|data)|cancel|reset|file=.+)", re.DOTALL
)


def create_startup_link(address: str, credentials: Credentials, *, reusable: bool) -> str:
    """Return a link that signs the owner in: once, unless `reusable`."""
    return f"{address}start?token={credentials.create_startup_token(reusable=reusable)}"


def _get_route_parameters(request: Request) -> dict[str, str]:
    """Return the task, page and so on of a shared link, which signing in must lead back to."""
    return {name: value for name, value in request.query_params.items() if name != "language"}


def _get_return_url(request: Request) -> str:
    route = _get_route_parameters(request)
    return f"./?{urlencode(route)}" if route else "."


@dataclass(frozen=True)
class _AttemptLimiter:
    """Limits one category of sign-in attempts, so that a flood of it delays no other category."""

    throttle: Throttle = field(default_factory=lambda: Throttle(free_attempt_count=4))
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # a waiting attempt holds no thread


class TeamAuthBackend:
    """Gives the owner, signed-in users and local programs access to one shared workspace."""

    def __init__(
        self,
        owner: RequestContext,
        credentials: Credentials,
        *,
        is_loopback: bool,
        public_routes: Mapping[str, RouteHandler],
    ) -> None:
        """`is_loopback` enables the owner's cookie, and /predict for anonymous local programs."""
        self._owner = owner
        self._credentials = credentials
        self._is_loopback = is_loopback
        self._owner_cookie = credentials.get_cookie_name("owner")
        self._session_cookie = credentials.get_cookie_name("session")
        self._device_cookie = credentials.get_cookie_name("device")
        # By name and never by address, which a proxy's users share and a header can forge.
        self._known_devices = _AttemptLimiter()
        self._new_devices = _AttemptLimiter()
        self._unknown_names = _AttemptLimiter()
        self.public_routes: Mapping[str, RouteHandler] = {
            "/start": self._exchange_startup_token,
            "/login": self._handle_login,
            "/logout": self._handle_logout,
            **public_routes,
        }

    def authenticate(self, request: Request) -> RequestContext | None:
        token = request.cookies.get(self._session_cookie)
        if user := token and accounts.authenticate_session(self._owner.workspace, token):
            uploads = replace(self._owner.uploads, owner=accounts.hash_token(user.name)[:16])
            access_level = AccessLevel[user.role.upper()]
            return replace(
                self._owner, uploads=uploads, access_level=access_level, user_name=user.name
            )
        signature = request.cookies.get(self._owner_cookie, "")
        if self._is_loopback and self._credentials.is_signature(signature, _OWNER_CLAIM):
            return self._owner
        if self._is_local_prediction(request) and (token := get_visitor_token(request)):
            prefix = ANONYMOUS_PREFIX + accounts.hash_token(token)[:32]
            uploads = replace(self._owner.uploads, owner=prefix)
            return replace(self._owner, uploads=uploads, access_level=AccessLevel.ANONYMOUS)
        return None

    def challenge(self, request: Request) -> Response | None:
        if request.scope["path"] == "/":
            return self._render_form(request)
        if request.scope["path"] == "/config" and self._is_local_prediction(request):
            return None  # `gradio_client` keeps this response's cookies
        return build_error_response(
            request, 401, Message("You are signed out. Reload the page to sign in.")
        )

    def _is_local_prediction(self, request: Request) -> bool:
        is_local = self._is_loopback and not is_visibly_proxied(request)
        return is_local and bool(_PREDICTION_ROUTES.fullmatch(request.scope["path"]))

    async def _exchange_startup_token(self, request: Request) -> Response:
        """Redirect also for an expired token: the browser may hold the cookie already."""
        response = RedirectResponse(".", 303, headers={"cache-control": "no-store"})
        if self._credentials.redeem_startup_token(request.query_params.get("token", "")):
            signature = self._credentials.sign_text(_OWNER_CLAIM)
            header = format_cookie(request, signature, LONG_COOKIE_SECONDS, self._owner_cookie)
            response.headers.append("set-cookie", header)
        return response

    async def _handle_login(self, request: Request) -> Response:
        """From the form, or from `gradio_client`, which takes a redirect for a refusal."""
        if request.method != "POST":
            return self._render_form(request)
        form = await request.form(max_files=0)
        name, password = (str(form.get(field, "")) for field in ("username", "password"))
        key = normalize_name(name)[:100]
        device_claim = await self._get_device_claim(name)
        limiter = self._select_limiter(request, device_claim)
        if wait_seconds := limiter.throttle.get_wait_seconds(key):
            problem = Message("Too many tries. Wait %(seconds)s s.", {"seconds": wait_seconds})
            return self._render_form(request, 429, problem, name)
        limiter.throttle.record_attempt(key)  # first, so that concurrent attempts count too
        async with limiter.lock:
            token = await run_in_threadpool(accounts.sign_in, self._owner.workspace, name, password)
        if not (token and device_claim):
            return self._render_form(
                request, 401, Message("The name or the password is wrong."), name
            )
        limiter.throttle.reset(key)
        response = (
            RedirectResponse(_get_return_url(request), 303)
            if "page" in form
            else JSONResponse({"success": True})
        )
        seconds = int(accounts.SESSION_LIFETIME.total_seconds())
        signature = self._credentials.sign_text(device_claim)
        for header in (
            format_cookie(request, token, seconds, self._session_cookie),
            format_cookie(request, signature, LONG_COOKIE_SECONDS, self._device_cookie),
        ):
            response.headers.append("set-cookie", header)
        return response

    async def _get_device_claim(self, name: str) -> str | None:
        """Return the text that a device cookie of `name` signs, or None for an unknown name."""
        users = await run_in_threadpool(accounts.load_users, self._owner.workspace)
        key = normalize_name(name)
        return next(
            (f"device {user.password_hash}" for user in users if normalize_name(user.name) == key),
            None,
        )

    def _select_limiter(self, request: Request, device_claim: str | None) -> _AttemptLimiter:
        """A browser that has signed in before is unaffected by others' guesses at its name."""
        if device_claim is None:
            return self._unknown_names
        signature = request.cookies.get(self._device_cookie, "")
        is_known = self._credentials.is_signature(signature, device_claim)
        return self._known_devices if is_known else self._new_devices

    async def _handle_logout(self, request: Request) -> Response:
        if request.method != "POST":
            return Response(status_code=405)
        token = request.cookies.get(self._session_cookie, "")
        await run_in_threadpool(accounts.sign_out, self._owner.workspace, token)
        header = format_cookie(request, "", 0, self._session_cookie)
        return Response(status_code=204, headers={"set-cookie": header})

    def _render_form(
        self, request: Request, status: int = 200, problem: Message | None = None, name: str = ""
    ) -> Response:
        html = PageRenderer(get_request_language(request), "").render(
            "auth/sign_in",
            problem=problem,
            route=_get_route_parameters(request),
            name=name,
            trust="/trust" in self.public_routes,
            has_startup_link=self._is_loopback,
            languages=LANGUAGES,
        )
        return HTMLResponse(html, status, headers={"cache-control": "no-store"})
