"""Measures what a worker and its runner have allocated, to the byte.

Run as a module, this is a worker that logs the figure at each SIGUSR1.
"""

import gc
import os
import signal
import tracemalloc

from rtq._cli import main
from tests.support.handlers import app


def allocated():
    """The bytes that were allocated since the first call, and are still in use."""
    if not tracemalloc.is_tracing():
        tracemalloc.start()
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


@app.task
async def allocated_in_the_runner():
    return os.getpid(), allocated()


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: os.write(2, b"allocated %d\n" % allocated()))
    main()
