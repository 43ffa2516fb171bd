"""Redis and PostgreSQL as hosting platforms provide them."""

import subprocess
from contextlib import contextmanager

from redis import Redis

from hitl.embedded.ports import LOOPBACK, free_port
from hitl.embedded.servers import run_redis
from tests.support.programs import require
from tests.support.waiting import wait_until

ADMINISTRATOR = "LOGIN CREATEROLE CREATEDB PASSWORD 'admin-secret'"
"""A hosted PostgreSQL's administrator has these rights, and is no superuser."""


def self_sign(folder):
    """Writes `key` and `certificate` there."""
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -addext subjectAltName=IP:{LOOPBACK} -keyout key -out certificate"
    subprocess.run([require("openssl"), *command.split()], cwd=folder, check=True)


@contextmanager
def hosted_redis(folder):
    """Gives the address of a Redis in cluster mode that has a self-signed certificate."""
    self_sign(folder)
    port = free_port()
    with (
        run_redis(
            *("cluster-enabled yes", f"cluster-port {free_port()}"),
            *(f"tls-port {port}", "tls-auth-clients no"),
            *(f"tls-cert-file {folder}/certificate", f"tls-key-file {folder}/key"),
        ) as server,
        Redis.from_url(server.url) as client,
    ):
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in client.execute_command("CLUSTER", "INFO"))
        yield server.url.replace("redis:", "rediss:").replace(f":{server.port}/0", f":{port}")
