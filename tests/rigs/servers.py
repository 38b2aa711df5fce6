import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import redis

from persistence.redis.embedded import find_server

REPLICATED_CONF = Path(__file__).parents[2] / "deploy/redis-replicated.conf"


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


def server_has_tls():
    """Asks for TLS with no certificate, which no server starts on. One that has TLS gets as far as configuring it."""
    command = [find_server(), "--port", "0", "--bind", "127.0.0.1", "--tls-port", str(free_port())]
    return "Failed to configure TLS" in subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


class Server:
    """A real Redis of the test's own, on a unix socket. It keeps its data across `kill` and `start`."""

    def __init__(self, *options):
        self.folder = Path(tempfile.mkdtemp(prefix="redis"))  # short enough for a socket's path
        self.url = f"unix://{self.folder}/redis.sock"
        self.options = self._options(options)
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2)
        self.start()

    def _options(self, own):
        return ["--port", "0", "--unixsocket", f"{self.folder}/redis.sock", "--save", "", *own]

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

    def freeze(self):
        """Returns once all its threads have stopped. On a busy machine, it may still answer just after the signal."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder)


class Node(Server):
    """A server that also has a loopback port, as replication needs."""

    def _options(self, own):
        self.port = free_port()
        listen = ("--bind", "127.0.0.1", "--port", str(self.port))
        return super()._options([*listen, "--repl-diskless-sync-delay", "0", *own])

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        eventually(lambda: self.client.info("replication")["master_link_status"] == "up")
        self.catch_up(primary)

    def catch_up(self, primary):
        primary.client.publish("catch-up", "")
        offset = primary.client.info("replication")["master_repl_offset"]
        eventually(lambda: primary.replica_offsets().get(self.port, -1) >= offset)

    def is_replica(self):
        with suppress(redis.ConnectionError):  # Sentinel drops a server's clients when it changes its role
            return self.client.info("replication")["role"] == "slave"
        return False

    def replica_offsets(self):
        """By its port, how much of this server's writes each replica has confirmed."""
        info = self.client.info("replication")
        return {one["port"]: one["offset"] for name, one in info.items() if re.fullmatch(r"slave\d+", name)}


class ShippedNode(Node):
    """A node that runs on its own copy of deploy/redis-replicated.conf."""

    def _options(self, own):
        return [shutil.copy(REPLICATED_CONF, self.folder), *super()._options(own)]


class Sentinel(Server):
    """Watches `primary` under the name "main", and decides on a failover alone."""

    def _options(self, own):
        (primary, *lines), self.port = own, free_port()
        listen = ["bind 127.0.0.1", f"port {self.port}", f"unixsocket {self.folder}/redis.sock"]
        watch = f"sentinel monitor main 127.0.0.1 {primary.port} 1"
        (self.folder / "sentinel.conf").write_text("\n".join([*listen, watch, *lines, ""]))
        return [self.folder / "sentinel.conf", "--sentinel"]

    @property
    def runner_url(self):
        return f"redis+sentinel://127.0.0.1:{self.port}/main"

    def fail_over(self):
        """Send SENTINEL FAILOVER, which is refused until the Sentinel has heard from a replica."""

        def accepted():
            with suppress(redis.ResponseError):
                return self.client.execute_command("SENTINEL", "FAILOVER", "main")
            return False

        eventually(accepted)


DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
