"""A proxy between two unix sockets that can lose the reply to a script which Redis has run."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, path, redis_path):
        self.url = f"unix://{path}"
        self.should_drop = lambda: False
        self.dropped = 0
        self._redis_path = str(redis_path)
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX, backlog=512)
        _in_thread(self._accept)

    def close(self):
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_thread(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as redis, suppress(OSError):
            redis.connect(self._redis_path)
            doomed = threading.Event()
            requests = _in_thread(self._pass_requests, client, redis, doomed)
            with suppress(OSError):
                while reply := redis.recv(65_536):
                    if doomed.is_set():
                        self.dropped += 1
                        break
                    client.sendall(reply)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
            requests.join()

    def _pass_requests(self, client, redis, doomed):
        with suppress(OSError):
            while request := client.recv(65_536):
                if b"\r\nEVAL" in request[:20] and self.should_drop():
                    doomed.set()
                redis.sendall(request)
        with suppress(OSError):
            redis.shutdown(socket.SHUT_RDWR)


def _in_thread(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
