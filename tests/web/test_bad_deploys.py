"""A held build, and errors that are being retried, in the console."""

from tests.support.builds import broken_deploy


def test_a_held_build_has_one_notice_which_can_release_it(site, ada):
    bad, tasks = broken_deploy(site)
    page = ada.open("/")
    (notice,) = page.one("#notices").all(".notice")
    assert "Build bad is held for job. 10 tasks wait for a fix" in notice.text
    assert "KeyError: boom" in notice.text
    assert "It waits for a fix" in ada.open("/task", id=tasks[-1].id).one("#why").text
    assert "build bad" in ada.open("/task", id=tasks[0].id).text
    ada.press(page, "Release")
    assert len(bad.claim()) == 10


def test_errors_show_by_cause_before_any_task_has_failed_for_good(site, ada):
    tasks = site.add_many(4, backoff="1m")
    for claim, kind in zip(site.claim(), ["KeyError"] * 3 + ["<b>Odd</b>"], strict=True):
        site.fail(claim, kind)
    page = ada.open("/")
    assert "Nothing needs you" not in page.text
    common, odd = page.one("#retrying").all(".cause")
    assert ("3\N{MULTIPLICATION SIGN}" in common.text, "<b>Odd</b>: boom" in odd.text) == (
        True,
        True,
    )
    listed = ada.follow(common, "KeyError: boom").text
    assert [task.id in listed for task in tasks] == [True, True, True, False]
