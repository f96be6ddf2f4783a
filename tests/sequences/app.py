"""A conversation for real workers."""

import time

import rtq

app = rtq.App()


def write(text):
    ctx = rtq.current()
    ctx.emit(f"{text} {ctx.attempt}")
    while text == "hang" and ctx.attempt == 1:
        time.sleep(0.05)


@app.task(backoff=0.2)
def reply(text, padding=0):
    ctx = rtq.current()
    if text == "flaky" and ctx.attempt == 1:
        raise ValueError(text)
    if text == "ask":
        ctx.ask("Go on?", about="private matter")
    ctx.step("model", write, text)
    heard = (ctx.sequence.state or {}).get("heard", [])
    heard += [*(each.args[0] for each in ctx.sequence.missed), text]
    ctx.sequence.save({"heard": heard, "padding": bytes(range(256)) * padding})
