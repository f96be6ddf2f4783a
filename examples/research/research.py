"""An editor hands topics to researchers, and publishes their report once a person agrees."""

import os
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent

import rtq
from rtq.contrib.pydantic_ai import Durable

MODEL = os.environ["RESEARCH_MODEL"]
LIBRARY = Path(os.environ.get("RESEARCH_LIBRARY", Path(__file__).parents[2] / "docs"))

app = rtq.App()
app.resource("llm", trips_on=rtq.http_outage, concurrency=8, threshold=3, cooldown="2s")
app.resource("tokens", rate="200000/min")


class Report(BaseModel):
    title: str
    findings: list[str]


editor = Agent(
    MODEL,
    name="editor",
    instructions="Delegate three short topics at once, then report on what was found.",
    output_type=Report,
    model_settings={"max_retries": 0},  # An outage is for the breaker to wait out.
    capabilities=[Durable(tokens="tokens")],
)
researcher = Agent(
    MODEL,
    name="researcher",
    instructions="Search the library for the topic, and answer in one sentence.",
    model_settings={"max_retries": 0},
    capabilities=[Durable(tokens="tokens", stream=True)],
)


@researcher.tool_plain
def search(phrase: str) -> list[str]:
    """Find the paragraphs of the library that contain a phrase."""
    pages = (page.read_text(encoding="utf-8") for page in sorted(LIBRARY.rglob("*.md")))
    return [part for page in pages for part in page.split("\n\n") if phrase in part][:5]


@editor.tool_plain(metadata={"rtq": False})  # It is no step, so it may spawn and wait.
async def delegate(topic: str) -> str:
    """Have a researcher look into one topic."""
    subtask = await rtq.current().aspawn(investigate.prepare(topic))
    return await subtask.aresult()  # Meanwhile the editor holds no worker and no limit.


@app.task(needs={"llm": 1, "tokens": 4000}, backoff="1s", timeout="10m")
async def investigate(topic: str) -> str:
    """Look one topic up in the library."""
    return (await researcher.run(topic)).output


@app.task(needs={"llm": 1, "tokens": 4000}, backoff="1s", timeout="10m")
async def research(question: str) -> Report:
    """Answer a question from the library, with a report that a person has approved."""
    ctx = rtq.current()
    draft = await editor.run(question)
    while not (answer := await ctx.aask(f"Publish '{draft.output.title}'?", timeout="2d")):
        draft = await editor.run(answer.note or "Do better.", message_history=draft.all_messages())
    return draft.output


@app.task
async def publish(folder: str) -> str:
    """Write the report of the task before this one to a folder, and return the file's path."""
    (parent,) = rtq.current().parents.values()
    report: Report = parent.result
    path = Path(folder, "report.md")
    path.write_text("\n\n".join([f"# {report.title}", *report.findings]) + "\n", encoding="utf-8")
    return str(path)
