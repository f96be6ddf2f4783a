"""The tools. Their docstrings are what the model reads."""

from rtq._mcp.tools.act import approve, cancel, reject, retry, send
from rtq._mcp.tools.explain import explain
from rtq._mcp.tools.look import config, list_handlers, list_tasks, status
from rtq._mcp.tools.pause import pause_handler
from rtq._mcp.tools.read_output import read_output
from rtq._mcp.tools.read_sequence import read_sequence
from rtq._mcp.tools.schedules import change_schedule, list_schedules, put_schedule
from rtq._mcp.tools.submit import submit
from rtq._mcp.tools.usage import usage
from rtq._mcp.tools.wait import wait

_READING = (
    list_handlers,
    status,
    config,
    usage,
    list_tasks,
    explain,
    list_schedules,
    wait,
    read_output,
    read_sequence,
)
_CHANGING = (
    submit,
    send,
    cancel,
    retry,
    approve,
    reject,
    put_schedule,
    change_schedule,
    pause_handler,
)
TOOLS = {each.name: each for each in (*_READING, *_CHANGING)}
