"""A store's files as objects in an S3 bucket.

There is no lock that dies with its process, so a writer keeps renewing a claim, and another takes
over one that has gone quiet. A writer that only seemed dead does no harm: its successor first
marks the manifest as its own, and a manifest is replaced only by the writer whose mark it has.
"""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import boto3
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)

from sbcray.errors import SBCError, logger
from sbcray.store.folder import LOCK, MANIFEST, Folder

T = TypeVar("T")
R = TypeVar("R")

CLAIM_SECONDS = 30.0
RENEW_SECONDS = 2.0

_THREADS = 5
_TRIES = 5
_CUT_OFF = IncompleteReadError, ReadTimeoutError, ResponseStreamingError
_ABSENT = {"NoSuchKey", "404"}
_OVERTAKEN = {"PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"}


class Bucket(Folder):
    commit_seconds = 5  # each commit is several round trips, which the run waits for

    def __init__(self, name: str, prefix: str) -> None:
        self._name, self._prefix = name, f"{prefix}/" if prefix else ""
        self.location = f"s3://{name}/{prefix}".rstrip("/")
        self._clients: dict[int, Any] = {}
        self._mark = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Bucket, (self._name, self._prefix.rstrip("/"))  # and not the client's credentials

    def sizes(self, subfolder: str = "") -> dict[str, int]:
        prefix = self._prefix + (f"{subfolder}/" if subfolder else "")
        sizes: dict[str, int] = {}
        with self._errors("read"):
            pages = self._client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._name, Prefix=prefix, Delimiter="/"):
                sizes |= {item["Key"]: item["Size"] for item in page.get("Contents", [])}
                sizes |= {item["Prefix"]: 0 for item in page.get("CommonPrefixes", [])}
        sizes.pop(prefix, None)  # what a console makes for "New folder"
        return {key.removeprefix(prefix).rstrip("/"): size for key, size in sizes.items()}

    def read(self, path: str) -> bytes | None:
        with self._errors("read"):
            found = self._get(path)
            return found["Body"] if found else None

    def write(self, path: str, *parts: bytes) -> None:
        content = b"".join(parts)
        with self._errors("written"):
            if path != MANIFEST:
                self._client.put_object(**self._key(path), Body=content)
            elif not self._replace_own(path, content):
                raise SBCError(
                    f"Another run has taken over the store at {self}, as this one was not heard "
                    f"from for {CLAIM_SECONDS:.0f} s. What the store held is intact."
                )

    def remove(self, path: str) -> None:
        with self._errors("written"):
            self._client.delete_object(**self._key(path))

    def make(self, subfolder: str) -> None:
        """A bucket has no folders, only keys."""

    def each(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(function, items))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        mark = secrets.token_hex(8)
        with self._errors("written"):
            while not self._swap(LOCK, mark.encode(), self._lapsed_claim(), mark):
                time.sleep(RENEW_SECONDS / 4)  # another was quicker, and must now show itself
        self._mark, ended = mark, threading.Event()
        renewer = threading.Thread(target=self._renew, args=[ended], daemon=True)
        renewer.start()
        try:
            with self._errors("written"):
                self._mark_manifest()
            yield
        finally:
            ended.set()
            renewer.join()
            with suppress(BotoCoreError, ClientError):  # then the claim lapses
                if self._is_own(self._head(LOCK)):
                    self._client.delete_object(**self._key(LOCK))

    def _lapsed_claim(self) -> dict[str, Any] | None:
        """A dead writer's claim, if there is one. A live one shows itself by renewing."""
        first = claim = self._head(LOCK)
        announced = False
        while claim and first and (age := _age(claim)) < CLAIM_SECONDS:
            if claim["ETag"] != first["ETag"]:
                raise self.taken()
            if age > 2 * RENEW_SECONDS and not announced:
                logger.warning(
                    "The last run on %s seems to have died. Waiting %.0f s for its claim to end.",
                    self,
                    CLAIM_SECONDS - age,
                )
                announced = True
            time.sleep(RENEW_SECONDS / 4)
            claim = self._head(LOCK)
        return claim

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(BotoCoreError, ClientError):  # the next commit will say what is wrong
                self._replace_own(LOCK, secrets.token_hex(8).encode())

    def _mark_manifest(self) -> None:
        while found := self._get(MANIFEST):
            # An ETag follows the content alone, so the content must change too.
            if self._swap(MANIFEST, found["Body"] + b"\n", found, self._mark):
                return

    def _replace_own(self, path: str, content: bytes) -> bool:
        """False if the object has another writer's mark."""
        while (found := self._head(path)) is None or self._is_own(found):
            if self._swap(path, content, found, self._mark):
                return True
        return False

    def _swap(self, path: str, content: bytes, before: dict[str, Any] | None, mark: str) -> bool:
        """Write an object if it is still as it was `before`, or still absent."""
        condition = {"IfMatch": before["ETag"]} if before else {"IfNoneMatch": "*"}
        try:
            self._client.put_object(
                **self._key(path), Body=content, Metadata={"writer": mark}, **condition
            )
        except ClientError as error:
            if _code(error) not in _OVERTAKEN:
                raise
            # The client repeats a request whose answer was lost, and so may overtake itself.
            found = self._get(path)
            return found is not None and (_mark_of(found), found["Body"]) == (mark, content)
        return True

    def _is_own(self, found: dict[str, Any] | None) -> bool:
        return found is not None and _mark_of(found) == self._mark

    def _get(self, path: str, tries: int = _TRIES) -> dict[str, Any] | None:
        """With its body read. boto3 repeats a request that fails before the body, but not in it."""
        found = self._found(self._client.get_object, path)
        try:
            return found and found | {"Body": found["Body"].read()}
        except _CUT_OFF:
            if tries == 1:
                raise
        return self._get(path, tries - 1)

    def _head(self, path: str) -> dict[str, Any] | None:
        return self._found(self._client.head_object, path)

    def _found(self, request: Callable[..., dict[str, Any]], path: str) -> dict[str, Any] | None:
        try:
            return request(**self._key(path))
        except ClientError as error:
            if _code(error) in _ABSENT:
                return None
            raise

    def _key(self, path: str) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._prefix + path}

    @property
    def _client(self) -> Any:
        process = os.getpid()  # a fork must not share its parent's connections
        if process not in self._clients:
            # Its debug records hold keys, and what is logged during a fit is stored with the fit.
            records = logging.getLogger("botocore")
            records.setLevel(records.level or max(logging.INFO, logging.root.level))
            self._clients[process] = boto3.Session().client("s3")
        return self._clients[process]

    @contextmanager
    def _errors(self, done: str) -> Iterator[None]:
        """Only the kind of error is passed on, since its text may quote keys."""
        try:
            yield
        except ClientError as error:
            raise self.cannot_be(done, f"the server answered {_code(error)}") from None
        except BotoCoreError as error:
            raise self.cannot_be(done, f"boto3 raised {type(error).__name__}") from None


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _mark_of(found: dict[str, Any]) -> str | None:
    marks: dict[str, str] = {name.lower(): value for name, value in found["Metadata"].items()}
    return marks.get("writer")


def _age(found: dict[str, Any]) -> float:
    """By the server's clock, which is the only one that two writers share."""
    now = parsedate_to_datetime(found["ResponseMetadata"]["HTTPHeaders"]["date"])
    return (now - found["LastModified"]).total_seconds()  # type: ignore[no-any-return]
