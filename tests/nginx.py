"""An nginx reverse proxy in front of the app."""

import grp
import os
import pwd
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.processes import find_free_port, wait_until

CONFIG_TEMPLATE = """
user %s %s;
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {
        listen 127.0.0.1:%d;
        location / { proxy_pass %s; }
    }
}
"""


@contextmanager
def run_nginx(directory, upstream_address):
    """Yield the address of a proxy whose only directive for requests is `proxy_pass`."""
    executable = os.environ.get("TEAAPP_TEST_NGINX") or shutil.which("nginx")
    if not executable:
        pytest.skip("nginx is not on the path, and TEAAPP_TEST_NGINX does not name it")
    port = find_free_port()
    config_path = directory / "nginx.conf"
    # As root, nginx would look up the group `nobody`, which Debian lacks.
    user = pwd.getpwuid(os.getuid()).pw_name
    group = grp.getgrgid(os.getgid()).gr_name
    config_path.write_text(CONFIG_TEMPLATE % (user, group, port, upstream_address.rstrip("/")))

    def is_listening():
        assert process.poll() is None, "nginx exited"
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [executable, "-p", directory, "-c", config_path, "-e", "stderr"]
    ) as process:
        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.terminate()
