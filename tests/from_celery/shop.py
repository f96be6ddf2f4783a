"""The reader's own code, which the guide's cases call. It notes each effect in a ledger."""

import logging
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

LEDGER = Path(os.environ["LEDGER"])

logging.getLogger("audit").addHandler(logging.FileHandler(LEDGER, delay=True))
logging.getLogger("audit").setLevel(logging.INFO)


def note(what, subject):
    """Returns how often this has been noted by now."""
    with LEDGER.open("a") as ledger:
        ledger.write(f"{what} {subject}\n")
    return LEDGER.read_text().splitlines().count(f"{what} {subject}")


def _call_upstream(what, subject):
    count = note(what, subject)
    subject = subject.rpartition("/")[2]  # A prefix keeps one test's lines apart from another's.
    if subject == "invalid":
        raise ValueError(subject)
    if subject == "down" or (subject == "flaky" and count < 3):
        raise ConnectionError(subject)


def take_payment(order):
    _call_upstream("payment", order)


def download(feed):
    _call_upstream("download", feed)
    return f"text of {feed}"


def upload(text, site):
    note("upload", site)
    return f"{text} on {site}"


def pause_after(retries):
    note("pause after", retries)
    return 0.01 * 2**retries


def mark_unpaid(order):
    note("unpaid", order)


def write_file(account):
    note("write", account)
    time.sleep(100)


def delete_partial_file(account):
    note("delete", account)


def send_batch(shop, size):
    return note("batch", f"{shop} {size}") < 3


def read_subscriptions():
    with closing(sqlite3.connect(LEDGER.with_name("shop.db"))) as database:
        return database.execute("SELECT customer, seconds FROM subscriptions").fetchall()


def mail_report(customer):
    note("report", customer)


def add_view(page):
    _call_upstream("view", page)
    return 1


def mail_invoice(customer):
    note("invoice", customer)


def mail_news(customer):
    note("news", customer)


def wait_for_flag(name):
    note("waiting", name)
    while not LEDGER.with_name(name).exists():
        time.sleep(0.02)
    note("passed", name)
    return name
