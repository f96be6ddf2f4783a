"""Blob stores as an operator sees them, without rtq."""

import base64
import os
import random

from tests.support.s3 import BUCKET


def new_key():
    return base64.b64encode(os.urandom(32)).decode()


def noise(size, seed=0):
    """Bytes that do not compress."""
    return random.Random(seed).randbytes(size)


def blobs_in(store):
    """Leaves out the sweep's record, which a new worker may write at any moment."""
    return {name for name in store.contents() if not name.endswith("/unused")}


class Folder:
    def __init__(self, path):
        self.path, self.url = path, path.as_uri()

    def contents(self):
        files = (each for each in self.path.rglob("*") if each.is_file() and each.stat().st_size)
        return {str(each.relative_to(self.path)): each.read_bytes() for each in files}

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(content)

    def delete(self, name):
        (self.path / name).unlink()


class Bucket:
    def __init__(self, client):
        self._client, self._prefix = client, f"{os.urandom(4).hex()}/blobs/"
        self.url = f"s3://{BUCKET}/{self._prefix}"

    def contents(self):
        listed = self._client.list_objects_v2(Bucket=BUCKET, Prefix=self._prefix)
        keys = [each["Key"] for each in listed.get("Contents", ()) if each["Size"]]
        return {key.removeprefix(self._prefix): self._read(key) for key in keys}

    def _read(self, key):
        return self._client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def write(self, name, content):
        self._client.put_object(Bucket=BUCKET, Key=self._prefix + name, Body=content)

    def delete(self, name):
        self._client.delete_object(Bucket=BUCKET, Key=self._prefix + name)
