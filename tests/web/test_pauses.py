"""Pausing a handler, and steps that wait."""

from tests.needs.steps import suspended
from tests.support.rig import waits


def test_a_handler_is_paused_on_the_page_of_queues_and_resumed_from_its_task(ada, site):
    task = site.add()
    ada.press(ada.open("/queues").one("#pause-handler"), "Pause", handler="job")
    assert "Handler job is paused, with 1 ready task." in ada.open("/").text
    ada.press(ada.open("/task", id=task.id), "Resume job")
    assert waits(task) == [("slot", "default")]


def test_a_breaker_counts_the_steps_that_it_holds(ada, site):
    site.app.breaker("crm").open("1h")
    id, _ = suspended(site, 2, "crm")
    assert "Waiting for it: 2 steps" in ada.open("/").text
    assert "Its step 'model' waits to start." in ada.open("/task", id=id).text
