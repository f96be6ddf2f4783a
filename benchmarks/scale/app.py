"""The app that the scale benchmark's workers run."""

import asyncio
import os
import time

import rtq

app = rtq.App()
app.resource("tenant:*", rate="1/h")


@app.task
async def noop(data: str = "") -> None:
    pass


@app.task
async def produce(size: int) -> bytes:
    return bytes(size)


@app.task
async def fan_out(width: int) -> None:
    ctx = rtq.current()
    for _ in range(width):
        ctx.then(noop.prepare())


@app.task
async def sleeper(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(mode="process")
async def sleeper_in_process(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(max_steps=1_000_000)
async def stepper(count: int, then_wait: bool = False) -> list[float]:
    """Returns how long each step took."""
    ctx, took = rtq.current(), []
    for number in range(count):
        began = time.perf_counter()
        await ctx.astep("think", "x".__mul__, 100 + number % 2)
        took.append(time.perf_counter() - began)
    return [time.time() - (await ctx.areceive("go")).value] if then_wait else took


@app.task
async def delay_since(sent_at: float) -> float:
    return time.time() - sent_at


@app.task(max_steps=1_000_000, max_followups=1_000_000)
async def orchestrate(width: int, queue: str = "default") -> int:
    ctx, subtask = rtq.current(), noop.using(queue=queue)
    subtasks = await asyncio.gather(*(ctx.aspawn(subtask.prepare()) for _ in range(width)))
    return len(await ctx.await_for(subtasks))


@app.task
async def streamer(count: int) -> None:
    ctx = rtq.current()
    for number in range(count):
        ctx.emit("a token")
        if number % 100 == 0:
            await asyncio.sleep(0)


def _reply(messages: list[dict[str, str]], size: int) -> str:
    return f"{len(messages)} ".ljust(size, "x")


@app.task
async def chat(turns: int, size: int, has_keys: bool, pause: float | None = None) -> None:
    """Each turn passes all the messages so far to a step. It then sleeps, or awaits a signal."""
    ctx, messages = rtq.current(), []
    for turn in range(turns):
        reply = await ctx.astep("model", _reply, messages, size, key=turn if has_keys else None)
        messages.append({"role": "assistant", "content": reply})
        ctx.emit(turn)
        await (ctx.areceive("next") if pause is None else ctx.asleep(pause))


@app.task(max_followups=1_000_000)
async def gather_results(width: int, apart: float) -> None:
    ctx = rtq.current()
    subtasks = [await ctx.aspawn(noop.using(delay=1 + n * apart).prepare()) for n in range(width)]
    await asyncio.gather(*(each.aresult() for each in subtasks))


async def numbered() -> None:
    pass


for number in range(int(os.environ.get("BENCH_HANDLERS", 0))):
    app.task(numbered, name=f"project.tasks.handler_{number}")

for number in range(int(os.environ.get("BENCH_SCHEDULES", 0))):
    app.schedule(f"schedule-{number}", noop.prepare(), cron="0 0 1 1 *")
