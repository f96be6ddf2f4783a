"""Hashing only what was added to a list gives the digest of the whole."""

from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from rtq._replay.digests import Digests, digest


@dataclass
class Message:
    text: str


EDITS = {
    "append": lambda messages, n: messages.append({"text": str(n) * 3000}),
    "append a dataclass": lambda messages, n: messages.append(Message(str(n))),
    "pop": lambda messages, n: messages and messages.pop(n % len(messages)),
    "edit in place": lambda messages, n: messages and _edit(messages[n % len(messages)]),
    "nothing": lambda messages, n: None,
}


def _edit(message):
    fields = message if isinstance(message, dict) else vars(message)
    fields["text"] += "!"


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(list(EDITS)), st.integers(0, 20)), max_size=12))
def test_a_growing_list_has_the_digest_that_it_would_have_alone(edits):
    digests, messages = Digests(), [{"text": "x" * 3000} for _ in range(8)]
    for edit, n in edits:
        EDITS[edit](messages, n)
        arguments = ("é", messages, {"b": (messages, n), "a": None})
        assert digests.of_call("step", None, "s", arguments) == digest("step", None, "s", arguments)
        assert digests.of_arguments("s", arguments) == Digests().of_arguments("s", arguments)


def test_huge_text_has_the_digest_of_its_whole_json(monkeypatch):
    text = 'a "quote", \\, é, \U0001f600, \ud800 and \n' * 9
    arguments = (text, {"b": [text], "a": 1})
    whole = Digests().of_arguments("s", arguments)
    monkeypatch.setattr("rtq._replay.digests._HUGE_TEXT", 7)
    assert Digests().of_call("step", None, "s", arguments) == digest("step", None, "s", arguments)
    assert Digests().of_arguments("s", arguments) == whole
