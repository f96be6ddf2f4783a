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


def test_a_schedule_is_made_in_a_form_and_replaced_only_on_request(ada, site):
    form = ada.follow(ada.open("/schedules"), "New schedule")
    refused = ada.press(form, "Make the schedule", 400, schedule="digest", cron="0 25 * * *")
    assert "hour" in refused.one("#problem-handler").text
    made = ada.press(form, "Make the schedule", schedule="digest", every="1h", tenant="acme")
    assert "acme" in made.one("#options").text
    again = {"schedule": "digest", "cron": "0 9 * * *", "timezone": "Asia/Tokyo"}
    assert "exists" in ada.press(form, "Make the schedule", 400, **again).text
    assert site.app.schedules.get("digest").every == 3600
    ada.press(form, "Make the schedule", replace="true", **again)
    assert site.app.schedules.get("digest").timezone == "Asia/Tokyo"


def test_a_schedule_s_page_shows_its_call_and_no_secret(ada, site):
    call = site.job.using(headers={"Authorization": "hunter2"}).prepare(
        "<b>", {"password": "hunter2"}
    )
    site.app.schedules.put("digest", call, every="1h")
    page = ada.follow(ada.open("/schedules"), "digest")
    assert "job('<b>', {'password'" in page.one("#call").text
    assert "hunter2" not in page.text


def test_the_overview_tells_of_overdue_schedules(ada, site):
    site.app.schedules.put("digest", site.job.prepare(), every="1h")
    site.advance(3700)
    assert "1 schedule is overdue" in ada.open("/").one("#notices").text
