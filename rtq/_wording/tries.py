"""A step's tries, in words."""

from __future__ import annotations

from rtq._models.tasks import Step


def tries_note(step: Step) -> str:
    """Such as "2 of 5 tries failed". It is empty if none has."""
    if not step.failures:
        return ""
    if step.ended_at and not step.error:
        return f"try {step.failures + 1} succeeded, after {step.error_kind}"
    return f"{step.failures} of {step.max_failures} tries failed"


def with_tries(step: Step) -> str:
    """`tries_note`, to follow the step's result or error."""
    return f" ({note})" if (note := tries_note(step)) else ""
