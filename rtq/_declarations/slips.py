"""Likely slips in resources' names. An undeclared resource is legal, and has no limits, so nothing
else would show that a task has missed a cap."""

from __future__ import annotations

from collections.abc import Collection

from rtq._declarations.resources import covering

# Any two shorter names are alike.
_MIN_LENGTH = 3


def likely_meant(name: str, declared: Collection[str]) -> str | None:
    """The declaration that `name` misses by one keystroke, unless another one covers it."""
    if covering(declared, name):
        return None
    return next((each for each in sorted(declared) if _nearly_matches(name, each)), None)


def _nearly_matches(name: str, declaration: str) -> bool:
    head, star, tail = declaration.partition("*")
    if not star:
        return is_one_slip(name, head)
    starts = (name[: len(head) + more] for more in (-1, 0, 1))
    ends = (name[-(len(tail) + more) :] for more in (-1, 0, 1))
    return (name.endswith(tail) and any(is_one_slip(each, head) for each in starts)) or (
        name.startswith(head) and any(is_one_slip(each, tail) for each in ends)
    )


def is_one_slip(typed: str, meant: str) -> bool:
    """Do they differ only in case, or by one character that is added, lost, changed or swapped?

    `difflib` is too lax for a warning that nobody asked for: it takes gitlab for github. Digits
    are no slip, since they tell gpu1 from gpu2.
    """
    if len(meant) < _MIN_LENGTH:
        return False
    typed, meant = typed.lower(), meant.lower()
    same = next((at for at, each in enumerate(meant) if typed[at : at + 1] != each), len(meant))
    a, b = typed[same:], meant[same:]
    if a[:1].isdigit() or b[:1].isdigit():
        return False
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
