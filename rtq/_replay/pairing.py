"""Which stored call a blocked call most likely is, and how the two differ."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest

from rtq._replay.entries import Entry, Record


def _shared_arguments(entry: Entry, record: Record) -> int:
    pairs = zip(entry.identity.arguments or (), record.current.arguments or (), strict=False)
    return sum(new == old for new, old in pairs)


def _is_own(entry: Entry, record: Record) -> bool:
    """Did this call's branch store the record? Threads count as one, since they share work."""
    branch = entry.place.branch
    return record.branch in (None, branch.path) or (
        branch.is_thread and str(record.branch).startswith("t")
    )


def _likeness(entry: Entry, record: Record) -> tuple[int, ...]:
    new, old = entry.identity, record.current
    return (
        new.kind == old.kind,
        new.name == old.name or (record.row is not None and entry.name == record.row.name),
        bool(new.key) and new.key == old.key,
        _shared_arguments(entry, record),
        _is_own(entry, record),
        -record.number,
    )


def likeliest(options: Iterable[tuple[Entry, list[Record]]]) -> tuple[Entry, Record]:
    """Choose the blocked call and the blocker that best explain the hold to a person."""
    pairs = [(entry, max(each, key=lambda r: _likeness(entry, r))) for entry, each in options]
    return max(pairs, key=lambda pair: (_is_own(*pair), -pair[1].number))


def closest(
    options: Mapping[Entry, list[Record]], stored: Collection[Record]
) -> dict[Entry, Record]:
    """For `retry --reuse`: give each call the most alike of its own branch's blockers."""
    pairs = [
        (entry, record)
        for entry, blockers in options.items()
        for record in blockers
        if record.identity.kind == entry.kind
    ]
    paired: dict[Entry, Record] = {}
    taken: set[Record] = set()
    for entry, record in sorted(pairs, key=lambda pair: _likeness(*pair), reverse=True):
        is_open = entry not in paired and record not in taken
        if is_open and (_is_own(entry, record) or _stands_out(entry, record, stored)):
            paired[entry] = record
            taken.add(record)
    return paired


def _stands_out(entry: Entry, record: Record, stored: Collection[Record]) -> bool:
    """Does the call share more arguments with this stored call than with any other of that name?

    That recognises an item which a pool has given to a different branch this time.
    """
    shared, name = _shared_arguments(entry, record), record.current.name
    rivals = [each for each in stored if each.current.name == name and each is not record]
    return bool(rivals) and all(_shared_arguments(entry, each) < shared for each in rivals)


def is_variant(entry: Entry, record: Record, build: str) -> bool:
    """Has a person reused the stored call for this one, whose arguments differ at each attempt?"""
    alias, new = record.alias, entry.identity
    if not (alias and alias.varies_in == build):
        return False
    if new.kind != alias.identity.kind or (new.kind != "ask" and new.name != alias.identity.name):
        return False
    # An argument may differ now only if it also differed when the person chose `--reuse`.
    arguments = zip_longest(*(each.arguments or () for each in (record.identity, alias[0], new)))
    return all(first != second or first == third for first, second, third in arguments)


def variants(options: Mapping[Entry, list[Record]], build: str) -> dict[Entry, Record]:
    alike = {
        entry: [each for each in blockers if is_variant(entry, each, build)]
        for entry, blockers in options.items()
    }
    return closest(alike, {each for blockers in alike.values() for each in blockers})


def difference(entry: Entry, record: Record, build: str) -> str:
    """Tell a person why the task is held. No argument's value is shown."""
    new, old = entry.identity, record.current
    if new.kind == old.kind == "ask":
        return (
            f"The handler asked the {entry} in place of the stored {record}, which had itself "
            "replaced a question. Its wording or its `about` may differ at every attempt."
        )
    # An integration finds its keyed calls by another name than the one that they show.
    has_its_name = new.name == old.name or (not old.key and entry.name == old.name)
    if new.kind != old.kind or not has_its_name:
        guess = "A call may have been renamed, inserted or removed."
        if record.build == build:
            guess = (
                "The same build stored that, so the handler has taken another path this time, as "
                "it does if it caught an error that no step raised. Check before you let it go on."
            )
        called = f"The handler called the {entry}, which is not stored,"
        return f"{called} before the stored {record}. {guess}"
    if new.key and old.key:
        return f"The handler called the {entry}, with the same arguments as the stored {record}."
    pairs = enumerate(zip_longest(new.arguments or (), old.arguments or ()))
    changed = [entry.name_argument(position) for position, (a, b) in pairs if a != b]
    if changed and old.arguments is not None and new.arguments is not None:
        which = " and ".join(changed[:3])
        return f"The handler called the {entry}, but its {which} differs from the stored {record}."
    return f"The handler called the {entry}, but with other arguments than the stored {record}."
