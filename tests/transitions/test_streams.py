"""Output and emitted values are appended and packed, and each has a limit of its own."""

import random

import pytest

from rtq._store import excerpts
from rtq._store import tasks as stored_tasks
from tests.support.streams import Speaker, said, stored_entries
from tests.support.waiting import until

KIB = 1024


def begin(rig, **options):
    task = rig.add(**options)
    return task, Speaker(rig, rig.one())


def test_packing_changes_no_entry_cursor_or_time(rig):
    task, speaker = begin(rig)
    rng, live = random.Random(1), []
    items = [rng.choice([n, n, f"{n}\n".encode(), "é\n\n" * rng.randrange(3)]) for n in range(400)]
    items[50], items[330] = "large" * 200, b"large" * 200
    for start in range(0, len(items), 40):
        speaker.say(items[start : start + 40], batch=rng.choice([7, 40]))
        live += stored_entries(rig, task, live[-1].cursor if live else None)
        rig.advance(0.25)
    assert said(live) == items
    assert stored_entries(rig, task) == live
    for position in (1, 2, 49, 200, 399):
        assert stored_entries(rig, task, live[position].cursor) == live[position + 1 :]
    for count in (1, 150, 300):
        assert rig.run(excerpts.stream_tail(task.id, count)) == live[-count - 1].cursor
    printed = b"".join(item for item in items if isinstance(item, bytes))
    for seen in (0, 17, len(printed) - 1):
        assert rig.run(stored_tasks.output(task.id, 1, seen)).unseen == printed[seen:]


def test_a_stream_that_takes_many_reads_stays_in_order(real_rig):
    task, speaker = begin(real_rig)
    items = [item for n in range(350) for item in (f"{n:600}", n, b"%600d" % n, b".")]
    speaker.say(items)
    entries = stored_entries(real_rig, task)
    assert said(entries) == items
    assert "gap" not in {each.kind for each in entries}


def test_a_token_takes_little_of_the_limit_and_of_memory(real_rig, server):
    task, speaker = begin(real_rig)
    speaker.say(["word"] * 5000)
    prefix = real_rig.link.prefix
    counted = int(server.client.hget(f"{prefix}task:{task.id}", "stream_bytes"))
    used = server.client.memory_usage(f"{prefix}stream:{task.id}", samples=0)
    assert max(counted, used) < 18 * 5000


def test_prints_do_not_push_out_emitted_values(real_rig):
    task, speaker = begin(real_rig)
    nearly_full = ["x" * 1_000_000] * 8
    speaker.say([*nearly_full, *[b"."] * 5000])
    assert said(stored_entries(real_rig, task)) == [*nearly_full, *[b"."] * 5000]


def test_emitted_values_do_not_push_out_output(real_rig):
    task, speaker = begin(real_rig)
    speaker.say([b"kept", *["x" * 1_000_000] * 10], batch=3)
    kinds = [each.kind for each in stored_entries(real_rig, task)]
    assert kinds == ["attempt", "output", "gap", *["emit"] * 8]


@pytest.mark.parametrize("size", [200, 3000])
def test_long_output_keeps_its_end_in_bounded_memory(real_rig, server, size):
    task, speaker = begin(real_rig)
    lines = [b"%*d\n" % (size - 1, n) for n in range(600_000 // size)]
    speaker.say(lines)
    tail = b"".join(lines)[-256 * KIB :]
    assert real_rig.run(stored_tasks.output(task.id, 1, 0)).unseen == tail
    entries = stored_entries(real_rig, task)
    assert [each.kind for each in entries[:3]] == ["attempt", "gap", "output"]
    assert b"".join(said(entries)).endswith(tail)
    prefix = real_rig.link.prefix
    rows = server.client.zrange(f"{prefix}printed:{task.id}", 0, -1)
    counted = int(server.client.hget(f"{prefix}output:{task.id}", "bytes"))
    assert counted == sum(len(row) + 200 for row in rows) < 360 * KIB


def test_output_that_was_lost_on_its_way_leaves_a_gap(rig):
    task, claim = rig.add(), rig.one()
    for chunk, size in [(b"a", 1), (b"b", 2), (b"yz", 26)]:
        rig.update(claim, "print", chunk, size)
    assert rig.run(stored_tasks.output(task.id, 1, 0)).unseen == b"yz"
    assert [each.value or each.kind for each in stored_entries(rig, task)] == [
        "attempt",
        "gap",
        "yz",
    ]


def test_the_output_of_old_attempts_leaves_a_gap(rig):
    task = rig.add(max_failures=9)
    for number in range(1, 8):
        claim = rig.one()
        Speaker(rig, claim).say([number, b"%d" % number, b"\n"])
        rig.fail(claim)
    entries = stored_entries(rig, task)
    kept = [item for number in range(3, 8) for item in (number, b"%d" % number, b"\n")]
    assert said(entries) == [1, 2, *kept]
    assert [each.attempt for each in entries if each.kind == "gap"] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("item", [b"x" * 200, "x" * 200], ids=["printed", "emitted"])
def test_redis_writes_at_most_ten_bytes_for_a_byte(real_rig, server, item):
    client = server.client
    client.config_set("appendonly", "yes")
    until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])
    _, speaker = begin(real_rig)
    before = client.info("persistence")["aof_current_size"]
    speaker.say([item] * 1500, batch=1)
    written = client.info("persistence")["aof_current_size"] - before
    assert 1500 * 200 < written < 10 * 1500 * 200
