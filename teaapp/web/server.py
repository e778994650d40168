"""Running the app, with its worker, directory watcher and running backup."""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from unittest.mock import patch
from urllib.parse import urlsplit

import gradio as gr
import httpx

from teaapp import accounts, paths
from teaapp.backup.sync import run_configured_backup
from teaapp.batches.demo import simulate_demo_batches
from teaapp.batches.watcher import DirectoryWatcher
from teaapp.i18n.messages import UserError
from teaapp.inference.preload import preload_networks
from teaapp.jobs.supervisor import start_worker_supervisor
from teaapp.models.repair import delete_orphaned_files, repair_active_model
from teaapp.settings import Settings
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import BUILT_IN_TASK_NAMES
from teaapp.tasks.service import find_active_model, load_task_names
from teaapp.web import lan
from teaapp.web.app import create_app
from teaapp.web.auth import TeamAuthBackend, create_startup_link
from teaapp.web.browser import can_open_browser, open_browser
from teaapp.web.context import RequestContext
from teaapp.web.credentials import Credentials, load_secret
from teaapp.web.forwarding import LOOPBACK
from teaapp.web.middleware import AuthBackend
from teaapp.web.operations import BackgroundOperations
from teaapp.web.tls import Certificates, issue_certificates
from teaapp.web.uploads import MAX_UPLOAD_BYTES, open_uploads


def serve(workspace: Workspace, port: int | None, *, lan_enabled: bool = False) -> None:
    """Run the app until it is interrupted: as a demo on a Space without an admin password."""
    settings = Settings()
    if settings.space and not settings.admin_password:
        _serve_demo(workspace, port)
        return
    if workspace.exists():
        load_task_names(workspace)  # refuses a newer format before anything is written
    with (
        workspace.hold_app_lock(),
        run_configured_backup(workspace, settings),
        open_uploads(workspace) as uploads,
    ):
        load_task_names(workspace)  # fails now, and not on the first request
        owner = RequestContext(workspace, uploads, BackgroundOperations())
        _serve_team(owner, port, settings.admin_password, lan_enabled=lan_enabled)


def _serve_team(
    owner: RequestContext, port: int | None, admin_password: str | None, *, lan_enabled: bool
) -> None:
    workspace = owner.workspace
    host = "0.0.0.0" if lan_enabled else os.environ.get("GRADIO_SERVER_NAME") or LOOPBACK[0]
    is_loopback = host.strip("[]") in LOOPBACK and not admin_password
    lan_addresses = lan.list_lan_addresses() if lan_enabled else []
    certificates = None
    if lan_enabled:
        certificates = issue_certificates(workspace.certificate_directory, lan_addresses)
    credentials = Credentials(load_secret(workspace.directory))
    public_routes = lan.build_trust_routes(certificates) if certificates else {}
    auth_backend = TeamAuthBackend(
        owner, credentials, is_loopback=is_loopback, public_routes=public_routes
    )
    blocks, address = _launch_app(auth_backend, host, port, certificates)

    # After the launch, so that a busy port does not swallow a password that is shown once.
    new_password = None if is_loopback else accounts.ensure_admin(workspace, admin_password)
    start_worker_supervisor(workspace)
    _start_daemon(DirectoryWatcher(workspace).run)
    link = create_startup_link(address, credentials, reusable=True) if is_loopback else address
    print(f"teaapp is running on {link} with its data in {workspace.directory}", flush=True)
    if is_loopback and can_open_browser():
        # Single-use, since other users of the machine can read the browser's command line.
        open_browser(create_startup_link(address, credentials, reusable=False))
    _start_daemon(partial(_prepare_workspace, workspace))
    if certificates:
        lan.print_lan_links(lan_addresses, urlsplit(address).port or 443, certificates)
    if new_password:
        print(f"Sign in as admin with the password {new_password} (shown only now).", flush=True)
    blocks.block_thread()


def _serve_demo(workspace: Workspace, port: int | None) -> None:
    from teaapp.web.demo import DemoAuthBackend  # it trains in this process, so it imports scipy

    with workspace.open_scratch_directory() as directory, open_uploads(workspace) as uploads:
        auth_backend = DemoAuthBackend(directory, uploads)
        blocks, address = _launch_app(auth_backend, None, port)
        auth_backend.start_background_loops()
        _start_daemon(partial(_preload_models, Workspace(directory, force_sqlite=True)))
        _start_daemon(simulate_demo_batches)
        print(f"teaapp is running on {address} as a demo, and keeps nothing", flush=True)
        blocks.block_thread()


def _start_daemon(target: Callable[[], object]) -> None:
    threading.Thread(target=target, daemon=True).start()


def _bypass_proxy_in_self_checks() -> AbstractContextManager[object]:
    """Gradio's `launch` requests its own address with `httpx.get` and `httpx.head`.

    Setting `no_proxy` instead would hide the system proxy of macOS and Windows from other calls.
    """
    return patch.multiple(
        httpx, get=partial(httpx.get, trust_env=False), head=partial(httpx.head, trust_env=False)
    )


def _launch_app(
    auth_backend: AuthBackend,
    host: str | None,
    port: int | None,
    certificates: Certificates | None = None,
) -> tuple[gr.Blocks, str]:
    """Start serving in a thread. Return the Blocks that own the thread, and the app's URL."""
    app = create_app(auth_backend)
    pem_path = str(certificates.server_pem_path) if certificates else None
    try:
        with _bypass_proxy_in_self_checks():
            _, address, _ = app.launch(
                server_name=host,
                server_port=port,
                ssl_certfile=pem_path,
                ssl_keyfile=pem_path,
                ssl_verify=False,  # of Gradio's request to itself
                prevent_thread_lock=True,
                quiet=True,
                favicon_path=paths.ASSET_DIRECTORY / "icon.svg",
                run_history=False,
                enable_monitoring=False,
                ssr_mode=False,
                pwa=False,
                max_file_size=MAX_UPLOAD_BYTES,
            )
    except OSError as error:
        raise UserError(
            "The port is in use or not allowed. Choose another with --port. (%(cause)s)",
            cause=str(error).partition(". ")[0],
        ) from error
    return app.get_blocks(), address


def _prepare_workspace(workspace: Workspace) -> None:
    _preload_models(workspace)
    with suppress(UserError, OSError):
        for task_name in load_task_names(workspace):
            if repair_active_model(workspace, task_name):
                print(f"{task_name}'s model was damaged. The last valid one is in use.", flush=True)
        delete_orphaned_files(workspace)


def _preload_models(workspace: Workspace) -> None:
    """Load the built-in tasks' models, so that the first photo does not wait for them."""
    with suppress(UserError):  # the request that needs the model reports the error
        preload_networks()
        for task_name in BUILT_IN_TASK_NAMES:
            find_active_model(workspace, task_name)
