"""A steady load with some trouble in it, so that the dashboard has something to show.

rtq worker examples.load:app
python -m examples.load
"""

import asyncio
import itertools
import random
import time

import rtq

app = rtq.App()
app.resource("llm", trips_on=ConnectionError, cooldown="5s", max_cooldown="20s", concurrency=8)


@app.task(needs=["llm"], backoff="1s")
async def summarise(page: int) -> str:
    if time.time() % 180 < 25:  # The upstream is down for 25 s of every three minutes.
        raise ConnectionError("503 Service Unavailable")
    await asyncio.sleep(random.uniform(0.2, 2))
    await rtq.current().aspend("0.002")
    return f"summary of page {page}"


@app.task(backoff="2s")
def publish(page: int) -> None:
    if page % 50 == 49:
        raise ValueError(f"page {page} has no title")


def main() -> None:
    for page in itertools.count():
        summary = summarise.prepare(page)
        try:
            app.enqueue_many([summary, publish.using(after=summary).prepare(page)])
        except rtq.Unavailable as error:
            print(error)
        time.sleep(0.5)


if __name__ == "__main__":
    main()
