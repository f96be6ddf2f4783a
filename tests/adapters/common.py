from tests.agents.provider import Trouble

PRICE = 0.0035
"""What the mock's response costs on gpt-4o."""


def emitted(task):
    return [each.value for each in task.stream() if each.kind == "emit"]


def names(task):
    return [each.name for each in task.steps()]


def fail_once(provider, turn):
    provider.trouble = lambda _: (
        provider.turns.count(turn) == 1 == (_.turn == turn) and Trouble(503)
    )
