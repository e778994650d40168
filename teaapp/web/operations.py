"""Work that outlasts a request: it runs in a thread, and the page polls its state."""

import logging
import secrets
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import ConflictError, Message, NotFoundError
from teaapp.progress import ProgressCallback

MAX_RUNNING_OPERATIONS = 10
MAX_FINISHED_OPERATIONS = 50
OperationStatus = Literal["running", "succeeded", "failed"]
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OperationResult:
    """What the page shows when an operation ends."""

    lines: Sequence[Message] = ()
    problems: Sequence[Message] = ()
    download_path: Path | None = None


@dataclass
class Operation:
    """The state of one operation, which its thread updates."""

    status: OperationStatus = "running"
    progress: float = 0  # from 0 to 1
    result: OperationResult = OperationResult()

    def set_progress(self, fraction: float) -> None:
        self.progress = fraction


class StartedOperation(BaseModel):
    """The response, with status 202, of a route that starts an operation."""

    operation_id: str


class BackgroundOperations:
    """One workspace's operations. A finished one can be read again, as after a lost response."""

    def __init__(self) -> None:
        self._operations: dict[str, Operation] = {}
        self._lock = threading.Lock()

    def start(self, work: Callable[[ProgressCallback], OperationResult]) -> StartedOperation:
        operation_id = secrets.token_hex(16)
        with self._lock:
            finished_ids = [
                key for key, item in self._operations.items() if item.status != "running"
            ]
            if len(self._operations) - len(finished_ids) >= MAX_RUNNING_OPERATIONS:
                raise ConflictError(
                    "Other imports or exports are running. Try again when one has ended."
                )
            for finished_id in finished_ids[:-MAX_FINISHED_OPERATIONS]:
                del self._operations[finished_id]
            operation = self._operations[operation_id] = Operation()
        threading.Thread(target=_run_operation, args=(operation, work), daemon=True).start()
        return StartedOperation(operation_id=operation_id)

    def get_operation(self, operation_id: str) -> Operation:
        if operation_id not in self._operations:
            raise NotFoundError("teaapp was restarted before this finished. Start it again.")
        return self._operations[operation_id]


def _run_operation(
    operation: Operation, work: Callable[[ProgressCallback], OperationResult]
) -> None:
    try:
        operation.result = work(operation.set_progress)
        operation.status = "succeeded"
    except Exception as error:
        if (message := explain_error(error)) is None:
            logger.exception("A background operation failed")
            message = Message("It failed: %(cause)s", {"cause": repr(error)})
        operation.result = OperationResult(problems=[message])
        operation.status = "failed"
