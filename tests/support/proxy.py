"""A loopback TCP proxy in front of a test's own Redis, which can mistreat the traffic."""

import socket
import threading
import time
from contextlib import suppress

from tests.support.servers import free_port


class Proxy:
    def __init__(self, server):
        self.point_at(server)
        self.port = free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.latency = 0
        self.refusing = False
        self.drop_reply_if = lambda request: False
        self.dropped = 0
        self._pairs = set()
        self._swallowed = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def point_at(self, server):
        """New connections go to this server."""
        self._target = ("127.0.0.1", server.port)

    def drop_one_reply(self, *needles):
        """Let the next request that holds the needles through, and hang up in place of a reply."""
        armed = [True]
        self.drop_reply_if = lambda data: armed and all(n in data for n in needles) and armed.pop()

    def cut(self):
        for pair in list(self._pairs):
            self._hang_up(pair)

    def swallow(self):
        """Every open connection goes silent, without closing."""
        self._swallowed |= set(self._pairs)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _hang_up(self, pair):
        self._pairs.discard(pair)
        for end in pair:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            if self.refusing:
                return
            pair, doomed = (client, server), threading.Event()
            for end in pair:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pairs.add(pair)
            replies = threading.Thread(target=self._replies, args=(pair, doomed), daemon=True)
            replies.start()
            with suppress(OSError):
                while data := client.recv(1 << 20):
                    if self.drop_reply_if(data):
                        doomed.set()
                    self._forward(pair, server, data)
            self._hang_up(pair)
            replies.join()

    def _replies(self, pair, doomed):
        with suppress(OSError):
            while data := pair[1].recv(1 << 20):
                # The script has not run yet if the server asks for its source.
                if doomed.is_set() and not data.startswith(b"-NOSCRIPT"):
                    self.dropped += 1
                    break
                self._forward(pair, pair[0], data)
        self._hang_up(pair)

    def _forward(self, pair, to, data):
        if self.latency:
            time.sleep(self.latency / 2)
        if pair not in self._swallowed:
            to.sendall(data)
