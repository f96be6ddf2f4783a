"""The tool that pauses a handler. It can undo a person's pause, so it needs a grant."""

from __future__ import annotations

from rtq._mcp.tool import Request, tool
from rtq._mcp.tools.act import Done
from rtq._operator.changing import controls


@tool("alters", grant="pause")
async def pause_handler(request: Request, handler: str, paused: bool = True) -> Done:
    """Stop workers from starting a handler's tasks, or with paused false let them again. Running
    attempts go on, and no task is lost."""
    _, words, warning = await request.run(
        controls.set_paused("handler", handler, paused, request.by)
    )
    return Done(done=" ".join(filter(None, [words, warning])))
