"""Closing Gradio's result stream without a race in a client that makes concurrent calls.

Gradio sends `close_stream` when a session has no pending event. If another call joins the queue
before `gradio_client` 2.7 has read that message, the client assigns the call to the closing stream
(`Client.send_data`) and cancels it, although the server keeps its result. The client disconnects
after reading the message, so the reply to such a join is delayed until that disconnect.
"""

import asyncio
import json
from contextlib import suppress

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.types import ASGIApp, Message, Receive, Scope, Send

CLOSE_TIMEOUT_SECONDS = 5  # for a client that reads on until the body ends
_CLOSE_MESSAGE = b'data: {"msg":"close_stream"'


class QueueStreamMiddleware:
    """Wraps Gradio's queue routes, as the module's docstring describes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._closed_by_session: dict[str, asyncio.Event] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = {
            "/gradio_api/queue/data": self._stream_results,
            "/gradio_api/queue/join": self._join_queue,
        }.get(scope.get("path", ""), self._app)
        await handle(scope, receive, send)

    async def _stream_results(self, scope: Scope, receive: Receive, send: Send) -> None:
        session = QueryParams(scope["query_string"]).get("session_hash", "")
        closed, is_closing = asyncio.Event(), False

        async def send_all_but_end(message: Message) -> None:
            nonlocal is_closing
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["x-accel-buffering"] = "no"  # for nginx
            elif message.get("body", b"").startswith(_CLOSE_MESSAGE):
                self._closed_by_session[session], is_closing = closed, True
            if not is_closing or message.get("more_body"):
                await send(message)

        try:
            await self._app(scope, receive, send_all_but_end)
            if is_closing:
                with suppress(TimeoutError):
                    async with asyncio.timeout(CLOSE_TIMEOUT_SECONDS):
                        while (await receive())["type"] != "http.disconnect":
                            pass
                await send({"type": "http.response.body"})
        finally:
            closed.set()
            if self._closed_by_session.get(session) is closed:
                del self._closed_by_session[session]

    async def _join_queue(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()

        async def record_body() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            return message

        async def send_after_close(message: Message) -> None:
            if message.get("status") == 200:  # so Gradio has validated the body
                session = json.loads(body)["session_hash"]
                if closed := self._closed_by_session.get(session):
                    await closed.wait()
            await send(message)

        await self._app(scope, record_body, send_after_close)
