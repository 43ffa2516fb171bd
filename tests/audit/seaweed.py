"""SeaweedFS, a real S3-compatible server with Object Lock, on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import httpx2
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from hitl.embedded.ports import free_port
from tests.support.programs import require
from tests.support.waiting import wait_until

_PARTS = "master", "volume", "filer", "s3"
_CREDENTIALS = {"accessKey": "tests", "secretKey": "tests-secret"}
_IDENTITY = {"name": "tests", "credentials": [_CREDENTIALS], "actions": ["Admin"]}


@contextmanager
def pointing_boto3_at(address):
    """With keys given, it looks for none in the machine's files or at a metadata address."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ACCESS_KEY_ID": _CREDENTIALS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": _CREDENTIALS["secretKey"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        yield


@contextmanager
def seaweed(folder, bucket):
    """Gives a client. Meanwhile every boto3 in this process talks to this server.

    It makes room for `bucket` at once: a few seconds later, that would take it ten.
    """
    (folder / "s3.json").write_text(json.dumps({"identities": [_IDENTITY]}))
    ports = {f"{part}.{port}": free_port() for part in _PARTS for port in ("port", "port.grpc")}
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 8,
        "volume.max": 100,
        "volume.minFreeSpace": "1MiB",
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
    }
    command = [require("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
    with pointing_boto3_at(f"127.0.0.1:{ports['s3.port']}"), (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env={})
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))

        def answers():
            assert server.poll() is None, (folder / "log").read_text()
            with suppress(BotoCoreError, ClientError):
                return client.list_buckets()

        try:
            wait_until(answers, 60)
            grow = f"http://127.0.0.1:{ports['master.port']}/vol/grow?collection={bucket}&count=1"
            wait_until(lambda: httpx2.get(grow, trust_env=False, timeout=60).is_success, 60)
            yield client
        finally:
            server.kill()
            server.wait()
            for part in _PARTS:  # No option moves these.
                socket = f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock"
                Path(socket).unlink(missing_ok=True)
