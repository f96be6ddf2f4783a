import threading

from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished, task_started

import rtq
from tests.integrations.apps.mail.queue import note


class Bounced(Exception):
    pass


@receiver([task_started, task_finished])
def note_signal(task_result, **_):
    note("signal", task_result.id, task_result.status, len(task_result.errors))
    if task_result.args == ["upset the receiver"]:
        raise ValueError


@task
def echo(value: set, *, twice=False):
    return (value, value) if twice else value


@task(queue_name="urgent", priority=7)
async def aecho(value):
    return value


@task(takes_context=True)
def third_time_lucky(context, prize):
    if context.attempt < 3:
        raise Bounced("not yet")
    return [prize, context.task_result.id, context.task_result.status]


@task(takes_context=True)
async def bounce(context, fatal=False):
    raise (rtq.Fatal if fatal else Bounced)(f"attempt {context.attempt}")


@task
def return_an_object():
    return object()


@task(backend="hasty")
def hang():
    threading.Event().wait()


@task(backend="immediate")
def elsewhere():
    return "ran"
