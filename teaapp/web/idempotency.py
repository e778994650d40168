"""Applying a write once, however often a client sends it with the same `Idempotency-Key`."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from teaapp.web.context import CONTEXT_SCOPE_KEY

MAX_STORED_RESPONSES = 5000
MAX_STORED_BYTES = 16_000_000
MAX_KEY_LENGTH = 200


@dataclass
class _StoredResponse:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    events: list[Message] = field(default_factory=list)
    byte_count: int = 0


class IdempotencyMiddleware:
    """Replays the first successful response to a key. A duplicate in flight waits for it.

    The responses are kept in memory, for each caller and URL, until the limits above evict them.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._responses: OrderedDict[tuple[object, ...], _StoredResponse] = OrderedDict()
        self._byte_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        context = scope.get(CONTEXT_SCOPE_KEY)
        key = Headers(scope=scope).get("idempotency-key") if context else None
        if not (context and key and scope["path"].startswith("/api/")):
            return await self._app(scope, receive, send)
        request_line = scope["method"], scope["path"], scope["query_string"]
        identity = context.uploads.owner, *request_line, key[:MAX_KEY_LENGTH]
        stored = self._responses.setdefault(identity, _StoredResponse())
        async with stored.lock:
            events = stored.events or await self._record_response(scope, receive)
            if not stored.events and events[0]["status"] < 400:
                stored.events = events
                if self._responses.get(identity) is stored:
                    stored.byte_count = sum(len(event.get("body", b"")) for event in events)
                    self._byte_count += stored.byte_count
        while len(self._responses) > MAX_STORED_RESPONSES or self._byte_count > MAX_STORED_BYTES:
            self._byte_count -= self._responses.popitem(last=False)[1].byte_count
        for event in events:  # copied, since outer middleware edits headers in place
            await send({**event, "headers": list(event.get("headers", ()))})
        return None

    async def _record_response(self, scope: Scope, receive: Receive) -> list[Message]:
        events: list[Message] = []

        async def record_event(event: Message) -> None:
            events.append(event)

        await self._app(scope, receive, record_event)
        return events
