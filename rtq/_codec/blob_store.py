"""An object store or a folder, through obstore. Every call blocks."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rtq._codec import framing
from rtq._codec.errors import BlobsUnavailable, ValueLost
from rtq._core import extras
from rtq._core.errors import InvalidInput
from rtq._core.text import clip, printable

IN_MEMORY = "memory:///"

_REMOTE = ("s3", "gs", "az")
_PAGE = 500
_NO_BUCKET = re.compile("NoSuchBucket|ContainerNotFound")
# Callers have somewhere better to wait, so a store that is away should be noticed soon. An endpoint
# is plain HTTP only if the user has named such a one.
_OPTIONS: dict[str, Any] = {
    "client_options": {
        "connect_timeout": "3s",
        "read_timeout": "15s",
        "timeout": "10m",
        "allow_http": True,
    },
    "retry_config": {"max_retries": 3, "retry_timeout": timedelta(seconds=5)},
}

_used_in: int | None = None
"""The process in which obstore has started its threads."""


def checked_url(option: str, url: object) -> str:
    """The error does not quote the URL, in case it has a password."""
    written = url.strip().strip("\"'") if isinstance(url, str) else ""
    scheme, _, place = written.partition("://")
    scheme = scheme.lower()
    is_folder = scheme == "file" and place.startswith("/")
    is_bucket = scheme in _REMOTE and place[:1].isalnum() and not set(place) & set("?#:")
    if not (is_folder or is_bucket):
        raise InvalidInput(
            f"{option} must be a URL such as s3://bucket/prefix, gs://bucket/prefix, "
            "az://container/prefix or file:///absolute/folder. Credentials and endpoints come "
            "from the environment"
        )
    extras.require("blobs", "obstore")
    return f"{scheme}://{place.rstrip('/') or '/'}"


class BlobStore:
    """Paths are below the URL's prefix. A failure raises `BlobsUnavailable`."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._folder = Path(unquote(url.removeprefix("file://"))) if url[:5] == "file:" else None

    @cached_property
    def _store(self) -> Any:
        from obstore import store

        global _used_in
        _used_in = _used_in or os.getpid()
        if self._folder:
            return store.LocalStore(self._folder, mkdir=True)
        return store.from_url(self.url, **({} if self.url == IN_MEMORY else _OPTIONS))

    @property
    def _is_forked(self) -> bool:
        """A forked child lacks obstore's threads, so its requests to a server would hang."""
        return _used_in not in (None, os.getpid()) and self.url.startswith(_REMOTE)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if isinstance(error, BlobsUnavailable):
                raise
            why = clip(printable(str(error).partition("\n")[0]), 400)
            raise BlobsUnavailable(f"the blob store {self.url} cannot be used: {why}") from None

    def put(self, path: str, content: bytes | Iterable[bytes]) -> None:
        """The blob appears whole or not at all, and has reached a disk when this returns."""
        if self._is_forked:
            whole = content if isinstance(content, bytes) else b"".join(content)
            self._in_new_process("put", path, whole)
            return
        with self._reporting():
            self._store.put(path, content, max_concurrency=4)
            if self._folder:
                _sync(self._folder, path)

    def get(self, path: str) -> memoryview:
        """Raises `ValueLost` if the store has no such blob."""
        if self._is_forked:
            return memoryview(self._in_new_process("get", path))
        with self._reporting():
            if self._folder:
                # An unmounted volume has lost nothing, and may leave an empty mount point.
                (self._folder / path.partition("/")[0]).stat()
            try:
                return memoryview(self._store.get(path).bytes())
            except FileNotFoundError as error:
                if _NO_BUCKET.search(str(error)):
                    raise
        raise ValueLost(f"the blob {path} is missing from {self.url}")

    def pages(self, folder: str) -> Iterator[list[str]]:
        """The paths below a folder, in no order."""
        if self._is_forked:
            yield from self._in_new_process("pages", folder)
            return
        with self._reporting():
            for page in self._store.list(folder, chunk_size=_PAGE):
                yield [each["path"] for each in page]

    def delete(self, paths: Sequence[str]) -> None:
        if self._is_forked:
            self._in_new_process("delete", paths)
            return
        with self._reporting():
            try:
                self._store.delete(paths)
            except FileNotFoundError:  # Some stores stop at a blob that has already gone.
                for path in paths:
                    with suppress(FileNotFoundError):
                        self._store.delete(path)

    def _in_new_process(self, method: str, *args: object) -> Any:
        import subprocess

        request = framing.pack([self.url, method, args])
        argv = [sys.executable, "-P", "-m", __name__]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with self._reporting():
            reply = subprocess.run(argv, input=request, stdout=subprocess.PIPE, env=env).stdout
            error, answer = framing.unpack(reply)
        if error:
            raise (ValueLost if error == ValueLost.__name__ else BlobsUnavailable)(answer)
        return answer


def _sync(folder: Path, path: str) -> None:
    """Otherwise a power cut could lose a file whose reference Redis has kept."""
    for each in (Path(path), *Path(path).parents):
        descriptor = os.open(folder / each, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _serve_one_request() -> None:
    url, method, args = framing.unpack(sys.stdin.buffer.read())
    try:
        answer = getattr(BlobStore(url), method)(*args)
        reply = [None, list(answer) if method == "pages" else answer]
    except (BlobsUnavailable, ValueLost) as error:
        reply = [type(error).__name__, str(error)]
    sys.stdout.buffer.write(framing.pack(reply))


if __name__ == "__main__":
    _serve_one_request()
