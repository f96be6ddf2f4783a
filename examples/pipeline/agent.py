"""A command-line agent, for plan.yaml. It does not import rtq, and could be in any language."""

import json
import os
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

SERVICE = os.environ.get("SERVICE_URL", "http://127.0.0.1:8700")
STEPS = ["reproduce", "diagnose", "patch", "test"]
TASK = json.loads(Path(os.environ["RTQ_TASK_FILE"]).read_text())


def tell(**request: object) -> None:
    """What `rtq attempt` does."""
    with socket.socket(socket.AF_UNIX) as worker:
        worker.connect(os.environ["RTQ_SOCKET"])
        worker.sendall(json.dumps(request).encode() + b"\n")
        answer = json.loads(worker.makefile().readline())
    if not answer["ok"]:
        sys.exit(answer["error"])


def ask(prompt: str) -> Any:
    try:
        with urllib.request.urlopen(f"{SERVICE}/ask", prompt.encode(), timeout=30) as response:
            reply = json.load(response)
    except urllib.error.URLError as error:
        print(error)
        sys.exit(os.EX_TEMPFAIL)  # An outage, and no fault of this task.
    tell(spend=reply["cost"])
    return reply["answer"]


def triage(repo: str) -> list[int]:
    return ask(f"triage {repo}")


def fix(repo: str, position: str) -> str:
    bug = TASK["parents"][0]["result"][int(position)]
    briefing = Path(os.environ["RTQ_HANDOFF_FILE"]).read_text()
    done = TASK["handoff"]["checkpoint"] or 0
    for number, step in enumerate(STEPS[done:], done + 1):
        print(step, flush=True)
        ask(f"{step} {repo}#{bug}\n{briefing}")
        tell(checkpoint=number)
    return f"fixed #{bug}"


def merge(repo: str) -> str:
    return f"merged into {repo} ({'; '.join(TASK['handoff']['notes']) or 'no note'})"


def report() -> list[str]:
    return [parent["result"] or f"{parent['id']} {parent['state']}" for parent in TASK["parents"]]


if __name__ == "__main__":
    actions = {action.__name__: action for action in (triage, fix, merge, report)}
    tell(result=actions[sys.argv[1]](*sys.argv[2:]))
