"""An app with an integration that wants to hear of killed attempts."""

import json

from tests.support.handlers import LEDGER, app, is_up


def report(killed):
    if is_up("raise"):
        raise RuntimeError("cannot report")
    with (LEDGER.parent / "killed").open("a") as file:
        print(json.dumps(killed._asdict()), file=file)


app._registry.hooks.on_killed.append(report)
