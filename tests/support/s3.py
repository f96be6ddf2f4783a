"""A real S3 server, SeaweedFS, on free loopback ports."""

import json
import subprocess
from contextlib import suppress

import boto3
import botocore.config
import botocore.exceptions

from tests.support.servers import free_port, program
from tests.support.waiting import until

BUCKET, USER, PASSWORD = "bucket", "tester", "test-password"


def environment(port):
    """With an endpoint and credentials, obstore looks for neither anywhere else."""
    return {
        "AWS_ENDPOINT": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
    }


class S3Server:
    def __init__(self, folder):
        self.port = free_port()
        identity = {
            "name": USER,
            "credentials": [{"accessKey": USER, "secretKey": PASSWORD}],
            "actions": ["Admin"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 512,
            "volume.minFreeSpace": "1MiB",
            "s3.config": folder / "s3.json",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
        }
        flags |= {f"{part}.port": free_port() for part in ("master", "volume", "filer")}
        flags |= {f"{part}.port.grpc": free_port() for part in ("master", "volume", "filer", "s3")}
        flags |= {f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")}
        argv = [program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())]
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(argv, cwd=folder, stdout=log, stderr=log)
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            region_name="us-east-1",
            aws_access_key_id=USER,
            aws_secret_access_key=PASSWORD,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        try:
            until(self._has_bucket, 120, every=0.2)
            # The second write waits over ten seconds for volumes, which no test should have to.
            for name in ("first", "second", "third"):
                self.client.put_object(Bucket=BUCKET, Key=name, Body=bytes(100_000))
        except BaseException:
            self.kill()
            raise

    def _has_bucket(self):
        assert self.process.poll() is None, self._log.read_text()
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return self.client.create_bucket(Bucket=BUCKET)
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()
