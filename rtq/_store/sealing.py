"""Decrypting the rows that hold what an attempt wrote. sealed_writes.py encrypts that.

For a report, what no key decrypts becomes the text `encrypted`, or is left for `values.decode` to
describe.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Sequence
from typing import Any

from rtq._codec import values
from rtq._codec.envelopes import ENCRYPTED, HIDDEN
from rtq._codec.keys import Keys, pieces
from rtq._connections.ops import Op, pairs, split_row
from rtq._store import stored
from rtq._store.step_rows import StepRow

# The lines of a step's row that can hold a question, and what each says once it is sealed.
_ABOUT_HIDDEN = base64.b64encode(values.pack(str(HIDDEN))).decode()
_QUESTION = {"name": json.dumps(HIDDEN), "about": _ABOUT_HIDDEN}
SEALED_LINES = {"sealed": _QUESTION, "sealed_also": {"also": "null"}}

_BEFORE_VALUE = b"\n\n"
_HIDDEN_TEXT = HIDDEN.encode()
_HIDDEN_ERROR = values.pack([str(HIDDEN), ""])


def _opened_lines(sealed: str | bytes, keys: Keys) -> dict[str, str]:
    private = keys.try_decrypt(base64.b64decode(sealed))
    return {} if private.startswith(ENCRYPTED) else split_row(private)[0]


def step_for_replay(row: StepRow, keys: Keys) -> StepRow:
    """Raises if the row cannot be decrypted."""
    for name in SEALED_LINES:
        if name in row.fields:
            fields = dict(row.fields)
            private = keys.decrypt(base64.b64decode(fields.pop(name)))
            row = row._replace(fields=fields | split_row(private)[0])
    return row._replace(value=keys.decrypt(row.value)) if row.value.startswith(ENCRYPTED) else row


def step_for_report(row: StepRow, keys: Keys) -> StepRow:
    fields, value = row.fields, keys.try_decrypt(row.value)
    if "sealed" in fields:
        fields = fields | _opened_lines(fields["sealed"], keys)
    if values.is_unread(value):
        if row.has_error:
            value = values.pack({"error": str(values.decode(value))})
        elif fields["kind"] == "ask":
            value = _HIDDEN_TEXT
    return row._replace(fields=fields, value=value)


def steps_for_report(rows: Sequence[StepRow], blob_bytes: float = 0) -> Op[list[StepRow]]:
    """If not all the blobs fit in `blob_bytes`, the latest steps get theirs."""
    keys = yield from stored.keys()
    loaded = yield from stored.load_for_report([row.value for row in reversed(rows)], blob_bytes)
    both = zip(rows, reversed(loaded), strict=True)
    return [step_for_report(row._replace(value=value), keys) for row, value in both]


def _opened(data: bytes, keys: Keys, stand_in: bytes) -> bytes:
    plain = keys.try_decrypt(data)
    return stand_in if plain.startswith(ENCRYPTED) else plain


def opened_text(data: bytes, keys: Keys) -> bytes:
    return _opened(data, keys, _HIDDEN_TEXT)


def opened_attempt(entry: bytes, keys: Keys) -> bytes:
    """A row of a task's history."""
    return _opened_entry(entry, keys, _HIDDEN_ERROR)


def _opened_entry(entry: bytes, keys: Keys, stand_in: bytes) -> bytes:
    head, blank, value = entry.partition(_BEFORE_VALUE)
    return head + blank + _opened(value, keys, stand_in) if value.startswith(ENCRYPTED) else entry


def _opened_wait(named: list[Any], keys: Keys) -> list[Any]:
    if b"sealed" not in named:
        return named
    wait = pairs(named)
    question = _opened_lines(wait["sealed"], keys)
    renamed = {"text" if name == "name" else name: line for name, line in question.items()}
    return [*named, *(each.encode() for pair in renamed.items() for each in pair)]


def opened_task(row: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """Decrypt, in place, a row of lua/entry_points/read_tasks.lua."""
    for name, part in row.items():
        if isinstance(part, bytes):
            row[name] = keys.try_decrypt(part)
    if b"progress" in (record := row.get("record", [])):
        record[:] = [opened_text(each, keys) if type(each) is bytes else each for each in record]
    if "history" in row:
        row["history"] = [opened_attempt(each, keys) for each in row["history"]]
    if "notes" in row:
        for note in (each.partition(_BEFORE_VALUE)[2] for each in row["notes"]):
            if keys.try_decrypt(note).startswith(ENCRYPTED):
                row["hidden_note"] = note
        row["notes"] = [_opened_entry(each, keys, _HIDDEN_TEXT) for each in row["notes"]]
    if "waits" in row:
        row["waits"] = [_opened_wait(each, keys) for each in row["waits"]]
    return row


def require_notes(row: dict[str, Any], keys: Keys) -> None:
    """Raise if `opened_task` has hidden a note, which a handler must not take for the real one."""
    if "hidden_note" in row:
        keys.decrypt(row["hidden_note"])


def opened_output(rows: bytes, keys: Keys, most: float = math.inf) -> tuple[bytes, int]:
    """The last `most` bytes of what an attempt printed, and how many bytes they stand for.

    Each stretch that no key decrypts becomes a line `encrypted`.
    """
    parts: list[bytes] = []
    hidden, length = _HIDDEN_TEXT + b"\n", 0
    for piece, own_length in reversed(list(pieces(rows))):
        if (wanted := int(min(own_length, most - length))) <= 0:
            break
        part, length = _opened(piece, keys, hidden), length + wanted
        if part is not hidden:
            parts.append(part[-wanted:])
        elif parts[-1:] != [hidden]:
            parts.append(hidden)
    return b"".join(reversed(parts)), length
