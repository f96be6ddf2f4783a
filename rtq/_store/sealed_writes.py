"""Encrypting what an attempt writes. Only workers do so; sealing.py reads it back."""

from __future__ import annotations

import base64
from dataclasses import replace
from typing import Any

from rtq._attempts import writes
from rtq._attempts.reports import Report
from rtq._calls.calls import lines
from rtq._codec.keys import Keys
from rtq._codec.vault import Vault
from rtq._connections.ops import split_row
from rtq._store.sealing import SEALED_LINES


def sealed(write: writes.Write, vault: Vault) -> writes.Write:
    """The write with its values and texts encrypted. Every field of bytes is taken for a value."""
    keys, changes = vault.keys, dict[str, Any]()
    match write:
        case writes.SetProgress(message):
            changes["message"] = keys.encrypt(message.encode())
        case writes.AppendOutput(newest):
            changes |= {"newest": keys.encrypt(bytes(newest)), "clear_bytes": len(newest)}
        case _:
            for name, value in vars(write).items():
                if isinstance(value, bytes | bytearray):
                    changes[name] = vault.seal(bytes(value))
    if isinstance(write, writes.CallWrite):
        changes["fields"] = _with_question_sealed(write.fields, keys)
    return replace(write, **changes)


def sealed_report(report: Report, vault: Vault) -> Report:
    state = report.state and vault.seal(report.state)
    return report._replace(value=vault.seal(report.value), state=state)


def _with_question_sealed(written: str, keys: Keys) -> str:
    if "kind ask" not in written and '"ask"' not in written:
        return written
    fields = split_row(written.encode())[0]
    name = "sealed" if fields.get("kind") == "ask" else "sealed_also"
    stand_ins = {each: shown for each, shown in SEALED_LINES[name].items() if each in fields}
    if not stand_ins:
        return written
    private = lines({each: fields[each] for each in stand_ins}).encode()
    return lines(fields | stand_ins | {name: base64.b64encode(keys.encrypt(private)).decode()})
