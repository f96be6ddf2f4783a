"""Comparing the orders in Redis with the effects that their handlers wrote down.

A loss is the time from when the replica began to lag until it took over. What was written then is
gone, so only a task that was under way then may repeat an effect.
"""

from collections import Counter

from tests.chaos.audit import read
from tests.support.audit import assert_consistent

SIGNALS = ["A", "B"]


def meets_a_loss(began, ended, losses):
    return any(began <= end and start <= ended for start, end in losses)


def overtaken_attempts(info, written):
    """These ran on after their claims had been lost or had lapsed, beside later attempts."""
    starts = Counter(entry["attempt"] for entry in written["start"])
    valid = {each.number for each in info.attempts if each.outcome != "orphaned"}
    return {number for number, count in starts.items() if count > 1 or number not in valid}


def check_effects(info, steps, written, losses):
    """Returns how many times an effect was repeated."""
    kept = {step.result for step in steps if step.kind == "step"}
    assert kept == set(info.result["receipts"]), "the result is not made of the stored steps"
    assert info.spent >= len(kept), "a cost was lost"
    happened = {entry["receipt"]: entry for entry in written["effect"]}
    effects = Counter(entry["effect"] for entry in happened.values())
    assert Counter(happened[each]["effect"] for each in kept) == dict.fromkeys(effects, 1)

    overtaken = overtaken_attempts(info, written)
    for seen in written["stored"]:
        effect = happened[seen["receipt"]]
        if not meets_a_loss(effect["at"], seen["at"], losses):
            assert seen["receipt"] in kept, "a step that the replica had was lost"
            later = [each for each in happened.values() if each["at"] > seen["at"]]
            again = {each["attempt"] for each in later if each["effect"] == effect["effect"]}
            assert again <= overtaken, "a stored step ran again"

    times = [entry["at"] for entries in written.values() for entry in entries]
    repeats = len(happened) - len(effects)
    if not (overtaken or meets_a_loss(min(times), max(times), losses)):
        assert repeats == 0, "an effect was repeated, though nothing was lost"
    return repeats


def check_order(info, infos, subtasks):
    assert info.result["heard"] == SIGNALS, "a signal was skipped, or received twice"
    if "packed" in info.result:
        id, packed = info.result["packed"]
        assert subtasks == [id], "a subtask was lost, or spawned twice"
        assert infos[id].result == packed, "it got a result that its subtask does not have"


def audit_shop(app, orders, losses, ledger):
    infos, entries, repeats = {info.id: info for info in app.list()}, read(ledger), 0
    assert {info.id for info in infos.values() if not info.spawner} == set(orders)
    subtasks = {id: [] for id in orders}
    for info in infos.values():
        subtasks.get(info.spawner, []).append(info.id)
    for id, info in infos.items():
        steps = app.get(id).steps()
        try:
            assert info.state == "completed"
            lapses = sum(each.outcome == "orphaned" for each in info.attempts)
            assert (info.failures, info.deferrals) == (lapses, 0), "it was charged for a harm"
            repeats += check_effects(info, steps, entries[id], losses)
            if id in subtasks:
                check_order(info, infos, subtasks[id])
        except AssertionError as error:
            error.add_note(f"{info}\n{steps}\n{dict(entries[id])}\nlosses: {losses}")
            raise
    assert_consistent(app._client.link)
    return {
        "orders": len(orders),
        "orders' attempts": dict(Counter(a.outcome for i in infos.values() for a in i.attempts)),
        "effects": sum(len(each["effect"]) for each in entries.values()),
        "effects repeated because a failover lost them": repeats,
    }
