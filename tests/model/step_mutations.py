"""Ways to break a rule of `once`, `undo` or `max_failures`, in the form of mutations.py."""

STEPS = {
    "once starts again": ("transitions/step_once", "if step and step.once then", "if false then"),
    "once is forgotten": ("transitions/forget_steps", "elseif step and step.once", "elseif false"),
    "a crash leaves no doubt": ("transitions/step_once", 'ending.outcome == "cut_short" or ', ""),
    "a step's failures are not counted": (
        "transitions/step_tries",
        "if ending.failures then",
        "if false then",
    ),
    "a cancel refuses a guarded result": ("entry_points/update", " or task.guarded_steps", ""),
    "a cancel stops a guarded step": ("entry_points/heartbeat", " or task.guarded_steps", ""),
    "a guard outlasts its step": ("transitions/step_guard", "if try.guarded then", "if false then"),
    "a repeat owes two undos": ("transitions/update", "is_new and write.undo", "write.undo"),
    "undos overlap": ("transitions/undo", "current and not rest.is_reached(current)", "false"),
    "undos begin before the attempt stops": ("storage/rest", ' and task.index ~= "running"', ""),
    "only one undo runs": ("transitions/undo", "backlog.add(ended.undoes)", ""),
    "a completed task is undone": ("transitions/undo", 'task.state == "completed"', "false"),
    "a retry during the undos": ("transitions/retry", "if task.undoing then", "if false then"),
    "a retry keeps an undone step": (
        "transitions/retry",
        "undone and (from_step or math.huge) > undone",
        "false",
    ),
    "a retry forgets a step in flight": (
        "transitions/retry",
        "from_step and task.guarded_steps and task.revoked",
        "false",
    ),
}
