"""Run it to order with the example's project, and to be killed at one point of the commit.

Arguments: that point, and the number of orders.
"""

import os
import signal
import sys

from project.queue import app

from rtq.contrib.django import enqueue_on_commit


@app.task
def ship(order_id):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"shipped {order_id}\n")


def die(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_the_delete(execute, sql, *rest):
    return die() if sql.startswith("DELETE") else execute(sql, *rest)


def main(point, count):
    from django.db import connection, transaction
    from shop.models import Order

    if point == "after-sending":
        connection.execute_wrappers.append(die_at_the_delete)
    with transaction.atomic():
        if point == "after-the-commit":
            transaction.on_commit(die)
        for _ in range(int(count)):
            enqueue_on_commit(ship, Order.objects.create(item="tea").id)
        if point == "before-the-commit":
            die()


if __name__ == "__main__":
    main(*sys.argv[1:])
