"""The app whose tasks format-1.json holds."""

import rtq

app = rtq.App()
app.resource("db", concurrency=1, rate="1000/h")


@app.task(backoff=0)
def job(*args, spend=0):
    ctx = rtq.current()
    ctx.spend(spend)
    return {
        "args": args,
        "checkpoint": ctx.handoff.checkpoint,
        "notes": ctx.handoff.notes,
        "parents": [parent.result for parent in ctx.parents.values()],
    }


app.schedule("hourly", job.prepare("tick"), every="1h")
