import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import redis

from persistence.embedded import find_server


def eventually(condition, seconds=30):
    """Wait for what another process does, and return it."""
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.01)
    return outcome


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """A real Redis of the test's own, on a unix socket. It keeps its data across `kill` and `start`."""

    def __init__(self, *options):
        self.folder = Path(tempfile.mkdtemp(prefix="redis"))  # short enough for a socket's path
        self.url = f"unix://{self.folder}/redis.sock"
        self.options = ["--port", "0", "--unixsocket", f"{self.folder}/redis.sock", "--save", "", *options]
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.start()

    def start(self):
        self.process = subprocess.Popen([find_server(), *self.options], cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "the server did not start"
        with suppress(redis.RedisError):
            return self.client.ping()
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder)


DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
