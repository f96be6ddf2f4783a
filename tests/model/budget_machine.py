"""Steps reserve and pay under the budgets of tasks and of a resource.

The model keeps its own ledger of what was paid, and predicts the answer to each start. Every write
is sent twice, as after a lost reply.
"""

import itertools
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from rtq._attempts import writes as messages
from rtq._attempts.reports import failure_report
from rtq._calls.calls import lines
from rtq._store import limits, work
from tests.model.machine import empty_rig
from tests.support import audit, writes

SMALLEST, STEP = Decimal("1e-9"), timedelta(days=20)

number = st.integers(0, 30)
amounts = st.sampled_from(["0.1", "0.2", "0.3"]).map(Decimal)
budgets = st.sampled_from([None, "0.3", "0.5", "1"]).map(lambda each: each and Decimal(each))
# How a try ends, or else how its attempt does.
ENDINGS = ["completed"] * 3 + ["error", "outage", "cancelled", "unstarted", "crashed"]


@dataclass(eq=False)
class Account:
    budget: Decimal | None
    spent: Decimal = Decimal()


@dataclass(eq=False)
class Task:
    id: str
    tenant: str
    accounts: list
    """Its ancestors' first, and its own last."""
    is_billed: bool
    claim: object = None
    has_failed: bool = False
    tries: list = field(default_factory=list)
    unpriced: Decimal = Decimal()
    """The estimates of its tries that have raised before their cost functions could run."""


@dataclass(eq=False)
class Try:
    task: Task
    key: str
    reserved: Decimal
    is_guess: bool
    is_billed: bool
    accounts: list
    estimate: Decimal


class BudgetMachine(RuleBasedStateMachine):
    STEPS = 30

    def __init__(self, server):
        super().__init__()
        self.rig = rig = empty_rig(server, lease=10**8)
        self.now = datetime(2096, 1, 15, 12, tzinfo=UTC)
        rig.advance(self.now.timestamp() - rig.now() / 1000)
        rig.resource("money", budget="1/month")
        self.resource, self.last_cost = Account(Decimal(1)), None
        self.tasks, self.ledger = [], Counter()
        self.names = (f"n{n}" for n in itertools.count())

    def teardown(self):
        if not sys.exception():
            audit.assert_consistent(self.rig.link)
        self.rig.link.close()

    def running(self):
        return [task for task in self.tasks if task.claim and not task.has_failed]

    def tries(self):
        return [each for task in self.tasks for each in task.tries]

    def send(self, task, write):
        batch = writes.batch(self.rig, task.claim, write)
        first, _ = (self.rig.run(work.update(batch))[0] for _ in range(2))
        return first

    def claim_all(self):
        by_id = {task.id: task for task in self.tasks}
        for claim in self.rig.claim():
            by_id[claim.id.decode()].claim = claim

    def call(self, task, budget, needs):
        options = {"id": task.id, "tenant": task.tenant, "budget": budget, "max_failures": 100}
        return self.rig.job.using(**options, needs=["money"] * needs).prepare()

    @initialize(budget=budgets)
    def begin(self, budget):
        self.add(budget, needs=True, tenant="a")
        self.spawn(0, budget=None)
        self.add(None, needs=False, tenant="b")
        self.start_one(self.tasks[0], cost=None, needs=False)

    @rule(budget=budgets, needs=st.booleans(), tenant=st.sampled_from("ab"))
    def add(self, budget, needs, tenant):
        self.tasks.append(task := Task(next(self.names), tenant, [Account(budget)], needs))
        self.rig.app.enqueue_many([self.call(task, budget, needs)])
        self.claim_all()

    @precondition(running)
    @rule(which=number, budget=budgets)
    def spawn(self, which, budget):
        spawner = self.running()[which % len(self.running())]
        if len(spawner.accounts) > 1:
            return
        accounts = [*spawner.accounts, Account(budget)]
        self.tasks.append(
            task := Task(next(self.names), spawner.tenant, accounts, spawner.is_billed)
        )
        self.send(spawner, writes.spawn(task.id, self.call(task, budget, needs=False)))
        self.claim_all()

    def estimate(self, accounts):
        return self.last_cost or min((each.budget / 10 for each in accounts), default=Decimal())

    def guess(self, accounts):
        unspent = [max(each.budget - each.spent, 0) for each in accounts]
        return min([*unspent, self.estimate(accounts)])

    def reserved(self, account):
        return sum(each.reserved for each in self.tries() if account in each.accounts)

    def verdict(self, accounts, least, amount, unpriced):
        for account in accounts:
            if account.spent + least > account.budget:
                return "waiting_for" if account is self.resource else "over"
            if unpriced >= account.budget:
                return "over"
        for account in accounts:
            if account.spent + self.reserved(account) + amount > account.budget:
                return "waiting_for"
        return "go"

    @precondition(running)
    @rule(
        starts=st.lists(
            st.tuples(number, st.none() | amounts, st.booleans()), min_size=1, max_size=4
        )
    )
    def start(self, starts):
        for which, cost, needs in starts:
            if running := self.running():
                self.start_one(running[which % len(running)], cost, needs)

    def start_one(self, task, cost, needs):
        is_billed, key = task.is_billed or needs, next(self.names)
        accounts = [each for each in task.accounts if each.budget] + [self.resource] * is_billed
        amount = cost or self.guess(accounts)
        expected = self.verdict(accounts, cost or SMALLEST, amount, 0 if cost else task.unpriced)
        terms = {
            "cost": cost,
            "cost_kind": None if cost else "k",
            "needs": "money" if needs else None,
        }
        fields = writes.step(key).fields
        reply = self.send(task, messages.StartTry(key, fields, lines(terms)))
        assert expected in reply, (expected, reply)
        if expected == "go":
            estimate = self.estimate(accounts)
            task.tries.append(Try(task, key, amount, not cost, is_billed, accounts, estimate))
        elif expected == "over":
            self.fail(task)
        else:  # The handler gives up waiting.
            self.send(task, messages.EndTry(key, fields, b"", "outcome cancelled"))

    def fail(self, task):
        """Its subtasks are cancelled, but their steps in flight may finish too."""
        for each in self.tasks:
            each.has_failed |= task.accounts[-1] in each.accounts

    def pay(self, done, amount):
        task = done.task
        task.tries.remove(done)
        self.ledger[task.tenant] += amount
        if done.is_guess and amount:
            task.unpriced = Decimal()
        for account in task.accounts + [self.resource] * done.is_billed:
            account.spent += amount

    @precondition(tries)
    @rule(which=number, ending=st.sampled_from(ENDINGS), price=amounts)
    def finish(self, which, ending, price):
        done = self.tries()[which % len(self.tries())]
        task = done.task
        if ending == "crashed":
            for each in list(task.tries):
                self.pay(each, each.reserved)
            self.rig.end(task.claim, failure_report("crashed", "killed"))
            task.claim = None
            return self.claim_all()
        terms = {"outcome": ending}
        if ending == "unstarted":
            terms, due = {"outcome": "cancelled", "unstarted": 1}, 0
        elif ending == "outage" or (ending == "error" and done.is_guess):
            due = 0
            task.unpriced += done.estimate if ending == "error" and done.accounts else 0
        elif ending == "completed" and done.is_guess:
            due = terms["cost"] = self.last_cost = price
        else:
            due = done.reserved
        self.pay(done, due)
        self.send(task, messages.EndTry(done.key, writes.step(done.key).fields, b"", lines(terms)))
        if any(each.budget and each.spent > each.budget for each in task.accounts):
            self.fail(task)
        return None

    @precondition(lambda self: self.now.year == 2096)
    @rule()
    def let_days_pass(self):
        if (self.now + STEP).month != self.now.month:
            self.resource.spent = Decimal()
        self.now += STEP
        self.rig.advance(STEP.total_seconds())
        self.claim_all()

    @rule(budget=st.sampled_from(["0.4", "2", None]))
    def override(self, budget):
        self.rig.app.set_limits("money", budget=budget and f"{budget}/month")
        self.resource.budget = Decimal(budget or 1)
        self.claim_all()

    @invariant()
    def redis_agrees_with_the_ledger(self):
        app = self.rig.app
        assert Counter({row.tenant: row.spent for row in app.usage(by="tenant")}) == self.ledger
        for task in self.tasks:
            info = app.get(task.id).info()
            assert info.spent == float(task.accounts[-1].spent)
            record = audit.fields(self.rig.link, f"task:{task.id}")
            assert Decimal(record.get("unpriced_cost", 0)) == task.unpriced
            assert (info.finished_at is not None) == task.has_failed
        (money,) = self.rig.run(limits.read(["money"]))
        expected = float(self.resource.budget), float(self.resource.spent)
        assert (money.limits[0].limit, money.limits[0].used) == expected
        reserved = audit.fields(self.rig.link, "reserved_costs").get("money", "0").split()[0]
        assert Decimal(reserved) == self.reserved(self.resource)


def _rule(old, new):
    return "transitions/step_cost", old, new


MUTATIONS = {
    "nothing is reserved": _rule("reserved_costs.add(try)", ""),
    "a reservation is never given back": _rule("reserved_costs.remove(try)", ""),
    "a step fails where it should wait": _rule('may_wait and "0" or', "may_wait and reserved or"),
    "a step's cost is dropped": _rule("spend.record(task, amount, charged)", ""),
    "a dead attempt's step is free": _rule("charge.task(task, charged, amount)", ""),
    "a step that raises is free": _rule("has_raised and try.is_guess and", "has_raised and"),
    "unpriced failures are not added up": _rule(
        'ending.outcome == "error" and try', "false and try"
    ),
    "an outage is charged": _rule(' or ending.outcome == "outage"', ""),
    "a step that never started is charged": _rule("ending.unstarted or ", ""),
    "the last cost is forgotten": _rule("last_costs.set(try.cost_kind, ending.cost)", ""),
    "a guess is more than is unspent": _rule(
        "amounts.less(each.budget, each.spent)", "each.budget"
    ),
    "a step's own resources do not pay": _rule("text.words(try.charged_to)", "{}"),
    "subtasks escape a resource's budget": (
        "transitions/charge",
        "add_new(found, seen, text.words(task.charged_to))",
        "",
    ),
    "usage loses a spend": ("storage/usage", 'hashes.get(key, row) or "0", amount', '"0", amount'),
    "a month never ends": (
        "scheduling/resource_budgets",
        "calendar.month_of(tx.now)",
        "0, 2 ^ 43",
    ),
    "an override is ignored": (
        "scheduling/overrides",
        'replace_limits(options, hashes.get("overrides", name))',
        "",
    ),
}
