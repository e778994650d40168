"""Authentication on a public Space: each visitor gets a private workspace, which expires.

A workspace takes one of the limited slots at its first upload, download or write. Until then it
reads a shared empty database.
"""

import logging
import secrets
import shutil
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import Response

from teaapp.accounts import hash_token
from teaapp.i18n.messages import Message
from teaapp.jobs.runner import execute_run
from teaapp.jobs.worker import POLL_INTERVAL_SECONDS, claim_next_run
from teaapp.periodic import start_periodic
from teaapp.storage.repositories.runs import RunKind
from teaapp.storage.workspace import Workspace
from teaapp.web.context import AccessLevel, RequestContext
from teaapp.web.errors import build_error_response
from teaapp.web.forwarding import get_client_network
from teaapp.web.middleware import RouteHandler, get_visitor_token
from teaapp.web.operations import BackgroundOperations
from teaapp.web.uploads import Quota, QuotaExceededError, UploadStore

MAX_WORKSPACES = 60  # with a slot
MAX_READERS = 2000  # workspaces without a slot; replacing one loses nothing
MAX_VISITOR_FILES = 200
MAX_VISITOR_MEGABYTES = 200
ACTIVE_SECONDS = 60  # since a visitor's last request, during which their runs are executed
EVICTABLE_IDLE_SECONDS = 600
EXPIRY_IDLE_SECONDS = 3600
MAX_LIFETIME_SECONDS = 86400
logger = logging.getLogger(__name__)


class _CopyOnWriteWorkspace(Workspace):
    """Reads `empty_workspace` until its own directory is needed, and calls `reserve_slot` then."""

    def __init__(
        self, directory: Path, empty_workspace: Workspace, reserve_slot: Callable[[], None]
    ) -> None:
        super().__init__(directory, force_sqlite=True)
        self._empty_workspace = empty_workspace
        self._reserve_slot = reserve_slot

    def create_directory(self) -> None:
        self._reserve_slot()
        super().create_directory()

    def begin_read(self) -> AbstractContextManager[Connection]:  # type: ignore[override]
        return super().begin_read() if self.exists() else self._empty_workspace.begin_read()


@dataclass
class _Visitor:
    context: RequestContext
    client_network: str
    created_at: float = field(default_factory=time.monotonic)
    last_request_at: float = field(default_factory=time.monotonic)

    @property
    def is_empty(self) -> bool:
        """Whether it has no database. It may hold uploads, which the page can send again."""
        return not self.context.workspace.directory.exists()


class DemoAuthBackend:
    """Identifies each visitor by a random cookie, and gives them a workspace under `directory`."""

    def __init__(self, directory: Path, uploads: UploadStore) -> None:
        self._directory = directory
        self._uploads = uploads
        self._lock = threading.Lock()
        self._empty_workspace = Workspace(directory / "empty", force_sqlite=True)
        self._slot_holders: dict[str, _Visitor] = {}
        self._readers: OrderedDict[str, _Visitor] = OrderedDict()
        self._expired: list[_Visitor] = []
        self.public_routes: Mapping[str, RouteHandler] = {}

    def start_background_loops(self) -> None:
        start_periodic(self.delete_expired_workspaces, ACTIVE_SECONDS)
        for kind in ("quick", "review"):
            start_periodic(partial(self._execute_next_runs, kind), POLL_INTERVAL_SECONDS)

    def authenticate(self, request: Request) -> RequestContext | None:
        token = get_visitor_token(request)
        return self.get_context(token, get_client_network(request)) if token else None

    def challenge(self, request: Request) -> Response | None:
        if request.scope["path"] in ("/", "/config"):
            return None
        message = Message("The demo needs a cookie. Allow it, or open the app in a tab of its own.")
        return build_error_response(request, 401, message)

    def get_context(self, token: str, client_network: str = "") -> RequestContext:
        """Return the context of the visitor with `token`, and create it if it is new."""
        key = hash_token(token)
        with self._lock:
            if not (visitor := self._slot_holders.get(key)):
                visitor = self._readers.pop(key, None) or self._create_reader(key, client_network)
                self._readers[key] = visitor
                if len(self._readers) > MAX_READERS:
                    self._expired.append(self._readers.popitem(last=False)[1])
            visitor.last_request_at = time.monotonic()
            return visitor.context

    def delete_expired_workspaces(self, idle_seconds: float = EXPIRY_IDLE_SECONDS) -> None:
        with self._lock:
            self._mark_expired(self._slot_holders, idle_seconds)
            self._mark_expired(self._readers, idle_seconds)
        self._delete_marked()

    def _create_reader(self, key: str, client_network: str) -> _Visitor:
        def reserve_slot() -> None:
            self._reserve_slot(key, visitor)

        name = secrets.token_hex(16)
        uploads = replace(
            self._uploads,
            owner=name,
            quota=Quota(MAX_VISITOR_FILES, MAX_VISITOR_MEGABYTES, reserve_slot),
        )
        workspace = _CopyOnWriteWorkspace(
            self._directory / name, self._empty_workspace, reserve_slot
        )
        visitor = _Visitor(
            RequestContext(workspace, uploads, BackgroundOperations(), AccessLevel.VISITOR),
            client_network,
        )
        return visitor

    def _reserve_slot(self, key: str, visitor: _Visitor) -> None:
        with self._lock:
            if self._slot_holders.get(key) is visitor:
                return
            is_expired = self._readers.get(key) is not visitor
            if is_expired or not self._try_free_slot(visitor.client_network):
                raise QuotaExceededError("The demo is full. Try again in ten minutes.")
            self._slot_holders[key] = self._readers.pop(key)
        self._delete_marked()

    def _try_free_slot(self, client_network: str) -> bool:
        """Return whether a slot is free for `client_network`, after evicting if necessary.

        The limit for a network is its fair share, and applies only when all slots are taken: a
        classroom behind one address can use them all while nobody else needs one.
        """
        if len(self._slot_holders) >= MAX_WORKSPACES:
            self._mark_expired(self._slot_holders, EVICTABLE_IDLE_SECONDS)
        if len(self._slot_holders) < MAX_WORKSPACES:
            return True
        slot_counts = Counter(visitor.client_network for visitor in self._slot_holders.values())
        candidates = []
        for key, visitor in self._slot_holders.items():
            surplus = slot_counts[visitor.client_network] - slot_counts[client_network]
            # With a surplus of 1, two networks would evict each other's data in turn.
            if surplus >= (0 if visitor.is_empty else 2):
                candidates.append((visitor.is_empty, surplus, -visitor.last_request_at, key))
        if candidates:
            self._expired.append(self._slot_holders.pop(max(candidates)[-1]))
        return bool(candidates)

    def _mark_expired(self, visitors: dict[str, _Visitor], idle_seconds: float) -> None:
        for key, visitor in list(visitors.items()):
            if time.monotonic() > min(
                visitor.last_request_at + idle_seconds, visitor.created_at + MAX_LIFETIME_SECONDS
            ):
                self._expired.append(visitors.pop(key))

    def _delete_marked(self) -> None:
        with self._lock:
            expired, self._expired = self._expired, []
        for visitor in expired:
            visitor.context.workspace.close()
            visitor.context.uploads.clear()
            shutil.rmtree(visitor.context.workspace.directory, ignore_errors=True)

    def _execute_next_runs(self, kind: RunKind) -> None:
        """Execute one run of each workspace in turn, so that no visitor delays the others."""
        for visitor in list(self._slot_holders.values()):
            workspace = visitor.context.workspace
            try:
                is_active = (
                    time.monotonic() - visitor.last_request_at < ACTIVE_SECONDS
                    and workspace.exists()
                )
                if is_active and (run := claim_next_run(workspace, kind)):
                    execute_run(workspace, run)
            except Exception:  # as when it expires meanwhile
                logger.exception("A workspace's run failed")
