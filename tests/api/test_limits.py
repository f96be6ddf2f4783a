"""Input far past a limit is refused with a short message, in little memory and time."""

import resource
import subprocess
import sys

import pytest

PROGRAM = """
import collections, itertools, json, sys
import rtq
from rtq._codec import values
from rtq._plans.plan import Plan

app = rtq.App()
job = app.task(name="job")(lambda *args, **kwargs: None)
narrow = app.task(name="narrow")(lambda: None)
MB, DIGITS = "x" * 1_000_000, "1" * 20_000_000
MANY = [MB] * 3000

def plan(value):
    Plan(json.dumps(value).encode(), "plan.json").problems.raise_any()

for case in sys.argv[1:]:
    try:
        eval(case)
    except rtq.InvalidInput as error:
        print(str(error).splitlines()[0][:1000])
    else:
        print("accepted")
"""
TOO_LARGE = "is too large: the limit is 16 MiB"
CASES = {
    "job.prepare(MANY)": TOO_LARGE,
    "job.prepare(*MANY)": TOO_LARGE,
    "job.prepare(**{f'k{n}': MB for n in range(3000)})": TOO_LARGE,
    "job.prepare([{MB: 1}] * 3000)": TOO_LARGE,
    "job.prepare([MB.encode()] * 3000)": TOO_LARGE,
    "job.prepare([bytearray(1_000_000)] * 3000)": TOO_LARGE,
    "job.prepare([type('Text', (str,), {})(MB)] * 3000)": TOO_LARGE,
    "job.prepare(MB * 300)": TOO_LARGE,
    "values.encode('result', MANY)": TOO_LARGE,
    "values.encode('checkpoint', MB * 300)": TOO_LARGE,
    "app.command.prepare([MB] * 500_000)": TOO_LARGE,
    "app.command.prepare(['a'], env={f'K{n}': MB for n in range(3000)})": TOO_LARGE,
    "app.command.prepare(['a'], outage_pattern='(a)' * 7_000_000)": TOO_LARGE,
    "job.prepare({tuple(MANY): 1})": "dict keys must be text",
    "narrow.prepare(**{DIGITS: 1})": "do not fit",
    "job.using(delay=DIGITS + 'x')": "delay must be",
    "job.using(timeout='1s' * 10_000_000)": "timeout must be",
    "job.using(not_before=DIGITS)": "not_before must be",
    "job.using(budget='0.' + DIGITS)": "budget must be",
    "job.using(priority=1 << 100_000_000)": "priority must be",
    "job.using(queue=MANY)": "queue must be",
    "job.using(id=collections.OrderedDict(a=MANY))": "id must be",
    "job.using(unique=bytes(300_000_000))": "unique must be",
    "job.using(**{DIGITS: 1})": "unknown option",
    "job.using(needs=map(str, itertools.count()))": "at most 16",
    "job.using(needs=itertools.repeat('llm'))": "at most 16",
    "job.using(after=map(str, itertools.count()))": "at most 100,000",
    "app.resource('r', rate='1/' + DIGITS + 'x')": "rate must be",
    "app.schedule('s', job.prepare(), cron='1,' * 10_000_000 + '1 * * * *')": "cron must be",
    "app.schedule('s', job.prepare(), cron='@daily', timezone='a/' * 10**7)": "timezone must be",
    "rtq.Defer(approval=MANY)": "approval must be",
    "rtq.Outage('llm', retry_after=DIGITS + ':')": "accepted",
    "plan({'handler': 'job', MB * 9: 1})": "unknown field",
    "plan({'handler': 'job', 'args': [1] * 3_000_000})": "1,048,576 items at most",
    "plan([1] * 3_000_000)": "10,000 tasks, and this has more",
    "plan({'tasks': [{}] * 2_000_000})": "10,000 tasks, and this has more",
    "Plan(b'{} ' * 3_000_000, '-').problems.raise_any()": "10,000 tasks, and this has more",
    "Plan(b'- a\\n' * 2_500_000, '-').problems.raise_any()": "10,000 tasks, and this has more",
    "plan({'defaults': {'cwd': MB}, 'tasks': [{'command': ['a']}] * 10_000})": "256 MiB",
}


def _limit_memory_and_processor_time():
    resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def run(*args, **options):
    return subprocess.run(
        [sys.executable, *args],
        preexec_fn=_limit_memory_and_processor_time,
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.slow
def test_huge_values_are_refused():
    process = run("-uc", PROGRAM, *CASES)
    assert process.returncode == 0, process.stdout + process.stderr[-2000:]
    for (case, words), message in zip(CASES.items(), process.stdout.splitlines(), strict=True):
        assert words in message, case
        assert len(message) < 700, case


@pytest.mark.parametrize("command", ["attempt result -", "submit --file -"])
def test_endless_input_is_refused(command):
    with open("/dev/zero") as zeros:
        process = run("-m", "rtq", *command.split(), stdin=zeros)
    assert (process.returncode, "MiB" in process.stderr) == (2, True), process.stderr[-2000:]
