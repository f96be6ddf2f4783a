"""Ways to break one rule that deploy_machine.py checks. mutations.py has the format."""

VERDICTS, RISKY = "scheduling/build_verdicts", "scheduling/risky_tasks"

DEPLOYS = {
    "a build is held one failure late": (VERDICTS, ">= hold_after", "> hold_after"),
    "one task counts twice": (
        VERDICTS,
        "text.with_word(failed, digits[task.serial])",
        '(failed or "") .. " " .. digits[task.serial]',
    ),
    "types count together": (VERDICTS, 'string.gsub(kind, " ", "_")', '"any"'),
    "a success is forgotten": (VERDICTS, 'sorted_sets.add("proven", name, tx.now)', ""),
    "a success ends no hold": (VERDICTS, 'breakers.close(breaker, "a task succeeded")', ""),
    "a probe's failure does not hold": (VERDICTS, "if is_probe or count(", "if count("),
    "attempts from before a hold count": (VERDICTS, "claim.ticket > breaker.opened_ticket", "true"),
    "all builds share a hold": ("scheduling/build_holds", ' .. "@" .. maker.build', ""),
    "any number of probes of a build": (
        "scheduling/build_holds",
        "and not build_holds.is_being_probed(breaker)",
        "",
    ),
    "a lost probe blocks for ever": (
        "scheduling/build_holds",
        "and tasks.is_claimed_by(task, task.token)",
        "",
    ),
    "failures hold every handler": ("scheduling/verdicts", "task, nil, failed)", "task)"),
    "a failed probe holds every handler": ("scheduling/verdicts", "task, nil, handlers)", "task)"),
    "no handler joins those held": ("scheduling/verdicts", ' .. " " .. failed\n', "\n"),
    "one lost worker is enough": (RISKY, "RISKY_AFTER = 2", "RISKY_AFTER = 1"),
    "a worker runs many risky tasks": (RISKY, "elseif not runs_one(worker.id)", "elseif true"),
    "a risky task waits out its gate": (
        "transitions/claim",
        "risky_tasks.review(batch.worker)",
        "",
    ),
    "a cancelled task is still being retried": ("transitions/finish", "retrying.remove(task)", ""),
    "a completed task is still being retried": (
        "transitions/complete",
        "retrying.remove(task)",
        "",
    ),
}
