"""`python -m rtq._connections.embedded PORT` serves fakeredis, for a machine with no Redis."""

import sys

from fakeredis import TcpFakeServer

if __name__ == "__main__":
    server = TcpFakeServer(("127.0.0.1", int(sys.argv[1])))
    server.daemon_threads = True
    server.serve_forever()
