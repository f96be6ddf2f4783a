import time


def until(probe, timeout=30, every=0.02):
    """Return the probe's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still not true after {timeout}s"
        time.sleep(every)
    return value


def finished(task, timeout=30):
    """The task's info, once it has finished and its last attempt has stopped."""

    def over():
        info = task.info()
        return info.finished_at and all(a.ended_at for a in info.attempts) and info

    return until(over, timeout)


def in_state(task, state):
    return until(lambda: (info := task.info()).state == state and info)


def outcomes(task):
    return [attempt.outcome for attempt in task.info().attempts]
