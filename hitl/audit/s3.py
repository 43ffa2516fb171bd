"""Keeps the audit trail's copy in an S3 bucket with Object Lock.

Object Lock protects versions, not names: an object can still be hidden or written again. So this
module lists versions, and reads the oldest version of each object.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any

from hitl.errors import ConfigError, CopyUnavailable

try:
    import boto3
    from botocore import exceptions
    from botocore.config import Config
except ImportError:
    raise ConfigError("A copy in S3 needs boto3. Run `pip install 'hitl-engine[s3]'`.") from None

_ENABLE_LOCK = "Enable Object Lock on it, with a default retention."


class S3Storage:
    def __init__(self, place: str) -> None:
        self.place = place
        self._bucket, _, folder = place[len("s3://") :].strip("/").partition("/")
        self._folder = folder and f"{folder}/"

    def require_write_once(self) -> None:
        with self._translate_errors():
            lock = self._client.get_object_lock_configuration(Bucket=self._bucket)
        if "DefaultRetention" not in lock["ObjectLockConfiguration"].get("Rule", {}):
            raise ConfigError(f"The bucket of {self.place} retains nothing. {_ENABLE_LOCK}")

    def names(self, prefix: str = "") -> Iterator[str]:
        return (version["Key"].removeprefix(self._folder) for version in self._versions(prefix))

    def write(self, name: str, content: bytes) -> None:
        with self._translate_errors():
            self._client.put_object(
                Bucket=self._bucket,
                Key=self._folder + name,
                Body=content,
                ChecksumAlgorithm="SHA256",  # Object Lock requires one.
            )

    def first_line(self, name: str) -> bytes:
        *_, oldest = (version for version in self._versions(name) if version["Key"].endswith(name))
        with self._translate_errors():
            found = self._client.get_object(
                Bucket=self._bucket, Key=oldest["Key"], VersionId=oldest["VersionId"]
            )
            with closing(found["Body"]) as body:
                return bytes(next(body.iter_lines(chunk_size=1 << 17), b""))

    @cached_property
    def _client(self) -> Any:
        config = Config(connect_timeout=5, read_timeout=20, retries={"total_max_attempts": 2})
        return boto3.Session().client("s3", config=config)

    def _versions(self, prefix: str) -> Iterator[dict[str, Any]]:
        with self._translate_errors():
            pages = self._client.get_paginator("list_object_versions")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._folder + prefix):
                yield from page.get("Versions", [])

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise CopyUnavailable(f"{self.place} did not answer: {error}") from None
        except exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise CopyUnavailable(f"{self.place} is failing: {error}") from None
            if error.response["Error"]["Code"] == "ObjectLockConfigurationNotFoundError":
                raise ConfigError(
                    f"The bucket of {self.place} has no lock. {_ENABLE_LOCK}"
                ) from None
            raise ConfigError(f"{self.place} refused: {error}") from None
        except exceptions.BotoCoreError as error:
            raise ConfigError(f"{self.place} cannot be used: {error}") from None
