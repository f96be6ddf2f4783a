import os

import pytest

from tests.support import s3
from tests.values.stores import Bucket, Folder


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = s3.S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "my blobs")


@pytest.fixture
def bucket(s3_server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.environment(s3_server.port).items():
        monkeypatch.setenv(name, value)
    return Bucket(s3_server.client)


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.slow)])
def store(request):
    return request.getfixturevalue(request.param)
