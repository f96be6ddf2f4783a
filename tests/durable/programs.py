"""Random durable handlers, as trees that can be edited, and an interpreter that audits them.

Each call in a tree has a `site`, which no edit changes. A site and the turns of the loops around it
make an effect's name, which is what the call returns. So the interpreter can tell whether an effect
happens again, and whether a call is given the result of another.
"""

import asyncio
import copy
import itertools
from dataclasses import dataclass, field

import rtq

NAMES = ["a", "b", "c"]
LEAVES = ["step"] * 7 + ["spawn", "sleep", "receive", "ask", "io", "io", "flaky", "caught", "race"]
BLOCKS = ["loop", "if", "gather", "group", "semaphore", "pool", "outer", "list"]
EDITS = ["argument", "rename", "insert", "remove", "swap", "key", "guard"]


@dataclass
class Node:
    kind: str
    site: int
    name: str = ""
    version: int = 0
    has_key: bool = False
    bodies: list = field(default_factory=list)


class Author:
    def __init__(self, random):
        self.random, self._sites, self._edits = random, itertools.count(), set()

    def node(self, kind, bodies=()):
        name, has_key = self.random.choice(NAMES), self.random.random() < 0.25
        return Node(kind, next(self._sites), name, 0, has_key, list(bodies))

    def body(self, depth=0, *, in_step=False, length=None):
        length = length or self.random.randint(1, 3)
        return [self._statement(depth, in_step) for _ in range(length)]

    def _statement(self, depth, in_step):
        if depth >= 2 or self.random.random() < 0.6:
            kind = self.random.choice(["step", "io", "flaky"] if in_step else LEAVES)
            return self.node(kind, [[self.node("step")]] if kind == "caught" else [])
        kind = self.random.choice(BLOCKS)
        count = 1 if kind in ("loop", "outer", "pool") else 2 if kind == "if" else 3
        if kind == "list":
            return self.node(kind, [[self.node("step") for _ in range(count)]])
        in_step = in_step or kind in ("outer", "semaphore", "pool")  # None of these holds a wait.
        return self.node(kind, [self.body(depth + 1, in_step=in_step) for _ in range(count)])

    def edit(self, program):
        """A copy with one edit, and the kind of that edit."""
        program, kind = copy.deepcopy(program), self.random.choice(EDITS)
        if {"swap", "rename"} <= {
            kind,
            *self._edits,
        }:  # docs/reference/replay.md says why this is not seen.
            kind = "argument"
        self._edits.add(kind)
        places = [
            (body, at)
            for body in _bodies(program)
            for at, node in enumerate(body)
            if node.kind in ("step", "spawn", "flaky")
        ]
        if not places:
            return program, None
        body, at = self.random.choice(places)
        node = body[at]
        if kind == "argument":
            node.version += 1
        elif kind == "rename":
            node.name += "'"
        elif kind == "key":
            node.has_key = True
        elif kind in ("insert", "guard"):
            body.insert(at, self.node("step" if kind == "insert" else "guard"))
        elif kind == "remove":
            del body[at]
        elif body[at - 1].kind == "step":
            body[at - 1], body[at] = node, body[at - 1]
        return program, kind


def _bodies(body):
    yield body
    for node in body:
        for inner in node.bodies:
            yield from _bodies(inner)


class World:
    """What happens outside Redis."""

    def __init__(self, app, random):
        self.program, self.random = [], random
        self.started, self.stored, self.has_failed, self.wrong = [], set(), set(), []
        self.winners = {}

        @app.task(max_failures=99, backoff=0)
        def part(effect, version):
            return effect

        @app.task(max_failures=99, backoff=0)
        async def agent():
            self.note_stored(app.get(rtq.current().id))
            await self.run(self.program, "")

        self.part, self.agent = part, agent

    def note_stored(self, task):
        self.stored |= {step.result for step in task.steps() if step.kind == "step"}
        self.started.clear()

    async def jitter(self):
        for _ in range(self.random.randint(0, 3)):
            await asyncio.sleep(0)

    async def work(self, effect, version):
        if effect in self.stored or effect in self.started:
            self.wrong.append(f"{effect} happened again")
        self.started.append(effect)
        await self.jitter()
        return effect

    async def fail_once(self, effect, version):
        if effect in self.has_failed:
            return await self.work(effect, version)
        await self.jitter()
        self.has_failed.add(effect)
        raise ConnectionError

    def step(self, node, effect, function=None):
        key = effect if node.has_key else None
        return rtq.current().astep(node.name, function or self.work, effect, node.version, key=key)

    def expect(self, effect, result):
        if result != effect:
            self.wrong.append(f"{effect} got the result of {result}")

    async def run(self, body, turns):
        for node in body:
            await getattr(self, f"run_{node.kind}")(node, f"{node.site}{turns}", turns)

    async def run_io(self, node, effect, turns):
        await self.jitter()

    async def run_step(self, node, effect, turns):
        self.expect(effect, await self.step(node, effect))

    async def run_flaky(self, node, effect, turns):
        self.expect(effect, await self.step(node, effect, self.fail_once))

    async def run_guard(self, node, effect, turns):
        if await rtq.current().achanged(str(node.site)):
            await self.run_step(node, effect, turns)

    async def run_caught(self, node, effect, turns):
        async def refuse(*_):
            raise PermissionError(effect)

        try:
            await self.step(node, effect, refuse)
        except rtq.StepFailed as failed:
            self.expect(effect, failed.error.removeprefix("PermissionError: "))
        await self.run(node.bodies[0], turns)

    async def run_outer(self, node, effect, turns):
        async def outer(*_):
            await self.run(node.bodies[0], turns)
            return await self.work(effect, 0)

        self.expect(effect, await self.step(node, effect, outer))

    async def run_spawn(self, node, effect, turns):
        call = self.part.prepare(effect, node.version)
        subtask = await rtq.current().aspawn(call, key=effect if node.has_key else None)
        self.expect(effect, await subtask.aresult())

    async def run_sleep(self, node, effect, turns):
        await rtq.current().asleep(60, name=effect)

    async def run_receive(self, node, effect, turns):
        self.expect(effect, (await rtq.current().areceive(f"s{effect}")).value)

    async def run_ask(self, node, effect, turns):
        self.expect(effect, (await rtq.current().aask(effect)).note)

    async def run_race(self, node, effect, turns):
        async def run(side):
            await self.jitter()
            return side

        ctx = rtq.current()
        rivals = [asyncio.ensure_future(ctx.astep("race", run, f"{effect}{s}")) for s in "xy"]
        try:
            done, _ = await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in rivals:
                each.cancel()
        winner = max(each.result() for each in done)
        self.expect(self.winners.setdefault(effect, winner), winner)

    async def run_loop(self, node, effect, turns):
        for turn in range(2):
            await self.run(node.bodies[0], f"{turns}.{turn}")

    async def run_if(self, node, effect, turns):
        toss = await rtq.current().astep("toss", lambda _: self.random.randint(0, 1), effect)
        await self.run(node.bodies[toss], turns)

    async def run_list(self, node, effect, turns):
        steps = [each for each in node.bodies[0] if each.kind == "step"]
        effects = [f"{each.site}{turns}" for each in steps]
        self.expect(effects, await asyncio.gather(*map(self.step, steps, effects)))

    async def run_gather(self, node, effect, turns):
        await asyncio.gather(*(self.run(body, turns) for body in node.bodies))

    async def run_group(self, node, effect, turns):
        async with asyncio.TaskGroup() as group:
            for body in node.bodies:
                group.create_task(self.run(body, turns))

    async def run_semaphore(self, node, effect, turns):
        async def branch(body):
            await self.jitter()
            async with semaphore:
                await self.run(body, turns)

        semaphore = asyncio.Semaphore(1 + node.site % 2)
        await asyncio.gather(*map(branch, node.bodies))

    async def run_pool(self, node, effect, turns):
        async def worker():
            for item in items:
                await self.run(node.bodies[0], f"{turns}.{item}")

        items = iter(range(4))
        await asyncio.gather(worker(), worker())
