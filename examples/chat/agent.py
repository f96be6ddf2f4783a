import time
from pathlib import Path

import rtq

CREDITS = 10  # For each customer, in a month. A model call costs one.
BOOKINGS = Path("bookings")  # Stands for the restaurant, with a file for each booking.

app = rtq.App()
app.resource("customer:*", budget=f"{CREDITS}/month")


def model(messages: list[str]) -> str:
    """Stands for a model that streams its answer."""
    answer = f"You said “{messages[-1]}”. I am only a stand-in, but I can book a table."
    if "book" in messages[-1].lower():
        answer = "Of course. Let me hold a table for two, tonight at eight."
    for word in answer.split():
        rtq.current().emit(f"{word} ")
        time.sleep(0.12)
    return answer


def book(customer: str) -> str:
    booking = f"{customer}.{rtq.current().idempotency_key}"  # A second try gets the same one.
    (BOOKINGS / booking).write_text("held")
    time.sleep(1)  # The restaurant is slow to confirm.
    return booking


@app.task(max_failures=10)
def release(booking: str) -> None:
    (BOOKINGS / booking).write_text("released")  # A real one also refunds any deposit.


@app.task(backoff=1, if_busy="interrupt")  # A new message cancels the reply before it.
def reply(text: str) -> None:
    ctx = rtq.current()
    ctx.emit({"said": text})
    messages = [*(ctx.sequence.state or []), text]
    answer = ctx.step("model", model, messages, cost=1)
    if answer.startswith("Of course"):  # Stands for the model's call of a tool.
        booking = ctx.step("book", book, ctx.tenant, undo=release)
        if not ctx.ask("Pay a deposit of $20 for this table?", timeout="1h"):
            raise rtq.Fatal("the customer declined")  # A failure or a cancel runs the undo.
        ctx.step("pay", lambda: (BOOKINGS / booking).write_text("paid"))
        ctx.emit("The deposit is paid. See you tonight!")
    ctx.sequence.save([*messages, answer])
