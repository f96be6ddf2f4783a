"""The page of schedules: pages, the search, and its buttons."""

import pytest


@pytest.mark.slow
def test_a_schedule_is_found_paused_and_deleted(ada, site):
    def put(name):
        site.app.schedules.put(name, site.job.prepare(), every="400d")

    for number in range(51):
        put(f"digest:{number:02}")
    last = ada.follow(ada.open("/schedules"), "Next")
    assert [row.one(".lead").one("b").text for row in last.one("tbody").all("tr")] == ["digest:50"]
    ada.press(ada.open("/schedules?search=T:07"), "Pause")
    assert site.app.schedules.get("digest:07").paused
    put("digest:50")  # The page no longer shows what would be deleted.
    assert "nothing was done" in ada.press(last, "Delete the schedule", 409).text
    ada.press(ada.open("/schedules?search=50"), "Delete the schedule")
    assert "No schedule matches" in ada.open("/schedules?search=50").text
