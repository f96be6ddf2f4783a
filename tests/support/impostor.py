"""A proxy that answers chosen commands as another kind of server would, and passes on the rest."""

from collections import defaultdict

import hiredis

from tests.support.proxy import Proxy


class Impostor(Proxy):
    def __init__(self, server):
        self.replies = {}
        """The text with which to answer each command's name. A leading minus makes it an error."""
        self.round_trips = []
        """The names of the commands that arrived together."""
        self._readers = defaultdict(hiredis.Reader)
        super().__init__(server)

    def _forward(self, pair, to, data):
        if to is pair[1]:
            self._readers[pair].feed(data)
            commands = list(iter(self._readers[pair].gets, False))
            self.round_trips += [[command[0].decode() for command in commands]] * bool(commands)
            data = b"".join(hiredis.pack_command(self._stand_in(each)) for each in commands)
        super()._forward(pair, to, data)

    def _stand_in(self, command):
        """A command to which the real server gives the wanted reply, so replies stay in order."""
        reply = self.replies.get(command[0].decode())
        if reply is None:
            return tuple(command)
        if reply.startswith("-"):
            return "EVAL", "return {err = ARGV[1]}", 0, reply[1:]
        return "ECHO", reply
