"""Executing one claimed run."""

import logging
import os
import sys
import threading
from contextlib import suppress

from teaapp.allocator import exclude_imports_from_collection
from teaapp.i18n import codes
from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import DatabaseUnavailableError, Message
from teaapp.inference.artifacts import CorruptModelError, ModelFiles
from teaapp.inference.extractors import load_network
from teaapp.jobs.cache_pruning import prune_feature_cache
from teaapp.jobs.finetune_plan import FineTuningPlan
from teaapp.jobs.review import review_examples
from teaapp.jobs.snapshot import TrainingSnapshot, get_reference_classes
from teaapp.jobs.train_head import BaseNetwork, CandidateModel, train_head
from teaapp.models.feature_cache import UnreadablePhotosError
from teaapp.models.repair import (
    repair_active_model,
)
from teaapp.progress import ProgressCallback
from teaapp.storage.checkpoints import delete_stale_checkpoints, get_checkpoint_directory
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.runs import Run
from teaapp.storage.repositories.tasks import lock_task
from teaapp.storage.repositories.versions import insert_version, prune_versions, set_active_model
from teaapp.storage.workspace import Workspace
from teaapp.training.loss_curve import CurvePoint

HEARTBEAT_INTERVAL_SECONDS = 0.5
LONG_RUN_NICENESS = 19  # the lowest priority
logger = logging.getLogger(__name__)


class _RunLostError(Exception):
    """The run was cancelled, or another worker has claimed it."""


class _Heartbeat(threading.Thread):
    """Writes the heartbeat and the progress, even while a long step blocks the run's thread."""

    def __init__(self, workspace: Workspace, run: Run) -> None:
        super().__init__(daemon=True)
        self.workspace = workspace
        self.claimed_run = run
        self.progress_state: tuple[float, Message | None] = (0, None)
        self.stopped = threading.Event()

    def run(self) -> None:
        while not self.stopped.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(DatabaseUnavailableError), self.workspace.begin_write() as connection:
                if not runs.update_heartbeat(connection, self.claimed_run, *self.progress_state):
                    self.stopped.set()

    def start_phase(self, message: Message, start: float, end: float) -> ProgressCallback:
        """Return a callback that maps a phase's progress to the range `start` to `end`."""

        def progress(fraction: float) -> None:
            if self.stopped.is_set():
                raise _RunLostError
            self.progress_state = (
                max(self.progress_state[0], start + (end - start) * fraction),
                message,
            )

        progress(0)
        return progress

    def report_curve(self, curve: list[CurvePoint], remaining_seconds: float) -> None:
        """Store the loss curve on the run's row."""
        with suppress(DatabaseUnavailableError), self.workspace.begin_write() as connection:
            runs.update_training_curve(connection, self.claimed_run, curve, remaining_seconds)


def execute_run(workspace: Workspace, run: Run) -> None:
    """Execute `run`, recording any failure on its row instead of raising it.

    A long run permanently lowers its thread's priority, so give each kind of run its own thread.
    """
    heartbeat = _Heartbeat(workspace, run)
    heartbeat.start()
    if run.kind != "quick" and sys.platform == "linux":
        os.nice(LONG_RUN_NICENESS)  # on other platforms it would apply to every thread
    try:
        if run.kind == "review":
            _execute_review(workspace, run, heartbeat)
        else:
            _execute_training(workspace, run, heartbeat)
            prune_versions(workspace, run.task_name)
            prune_feature_cache(workspace)
    except _RunLostError:
        pass
    except DatabaseUnavailableError as error:  # the heartbeat expires, and the run is reclaimed
        logger.warning("Run %s will be tried again. %s", run.id, error)
        return
    except Exception as error:
        _finish_run(workspace, run, "failed", _explain_failure(run, error))
    finally:
        heartbeat.stopped.set()
    if run.kind == "full":
        delete_stale_checkpoints(workspace)


def _explain_failure(run: Run, error: Exception) -> Message:
    if message := explain_error(error):
        return message
    logger.error("Run %s failed", run.id, exc_info=error)
    return codes.TRAINING_FAILED.with_values(cause=repr(error))


def _execute_review(workspace: Workspace, run: Run, heartbeat: _Heartbeat) -> None:
    snapshot = TrainingSnapshot.load(workspace, run.task_name)

    def is_superseded() -> bool:
        with workspace.begin_read() as connection:
            return runs.has_queued_run(connection, snapshot.task, "review")

    message = codes.READING_PHOTOS
    review_examples(workspace, snapshot, heartbeat.start_phase(message, 0, 1), is_superseded)
    _finish_run(workspace, run, "done", message)


def _execute_training(workspace: Workspace, run: Run, heartbeat: _Heartbeat) -> None:
    """Train and commit a candidate, retrying after unreadable photos, a repair or a conflict."""
    fine_tuned = None
    unreadable_ids = set[int]()
    while True:
        snapshot = TrainingSnapshot.load(
            workspace, run.task_name, excluded_photo_ids=unreadable_ids
        )
        try:
            base_networks = [fine_tuned] if fine_tuned else BaseNetwork.list_candidates(snapshot)
            if label_shortage := snapshot.check_enough_labels(
                get_reference_classes(load_network(base_networks[0].files))
            ):
                with workspace.begin_write() as connection:
                    lock_task(connection, run.task_name)
                    reason = _append_skipped_count(label_shortage, unreadable_ids)
                    if (
                        runs.finish_run(connection, run, "declined", reason)
                        and snapshot.all_labels_withdrawn
                    ):
                        set_active_model(connection, snapshot.task, None)
                    runs.enqueue_run(connection, snapshot.task, "review")
                return None
            if run.kind == "full" and fine_tuned is None:
                plan = FineTuningPlan.from_snapshot(snapshot, run.arch)
                if rejection_reason := plan.find_rejection_reason(snapshot):
                    return _finish_run(workspace, run, "declined", rejection_reason)
                progress = heartbeat.start_phase(codes.TRAINING_NETWORK, 0, 0.9)
                # Imported lazily: head training does not need torch.
                with exclude_imports_from_collection():
                    from teaapp.jobs.train_network import run_fine_tuning

                checkpoint_directory = get_checkpoint_directory(workspace, run.id)
                fine_tuned = run_fine_tuning(
                    workspace,
                    snapshot,
                    plan,
                    run.epoch_count,
                    checkpoint_directory,
                    progress,
                    heartbeat.report_curve,
                )
                continue  # reload the snapshot: labels may have changed meanwhile
            start = 0.9 if fine_tuned else 0
            progress = heartbeat.start_phase(codes.TRAINING_HEAD, start, 0.97)
            for base_network in base_networks:
                candidate = train_head(workspace, snapshot, base_network, progress)
                if candidate.decision.status != "declined":
                    break
            base_network.files.copy_to(workspace.model_directory)
            if _commit_candidate(workspace, run, snapshot, candidate, unreadable_ids):
                return None
        except UnreadablePhotosError as error:
            unreadable_ids |= error.photo_ids
        except CorruptModelError:
            if not repair_active_model(workspace, run.task_name):
                raise


def _commit_candidate(
    workspace: Workspace,
    run: Run,
    snapshot: TrainingSnapshot,
    candidate: CandidateModel,
    unreadable_ids: set[int],
) -> bool:
    """Store `candidate` and finish `run`. Return False if the active model changed meanwhile."""
    version = candidate.card.version
    decision = candidate.decision
    files = ModelFiles(workspace.model_directory, version)
    files.write_model(candidate.card, candidate.tensors)
    with workspace.begin_write() as connection:
        task = lock_task(connection, run.task_name)
        reason = _append_skipped_count(decision.reason, unreadable_ids)
        is_current = task.active_version == snapshot.task.active_version
        status = "declined" if decision.status == "declined" else "promoted"
        if is_current and runs.finish_run(connection, run, status, reason, version):
            insert_version(connection, task, version, decision.status, reason, candidate.record)
            runs.enqueue_run(connection, task, "review")
            return True
    files.delete_files()
    return is_current


def _append_skipped_count(reason: Message, unreadable_ids: set[int]) -> Message:
    if not unreadable_ids:
        return reason
    return codes.PHOTOS_SKIPPED.with_values(reason=reason, count=len(unreadable_ids))


def _finish_run(workspace: Workspace, run: Run, status: str, message: Message) -> None:
    with workspace.begin_write() as connection:
        runs.finish_run(connection, run, status, message)
