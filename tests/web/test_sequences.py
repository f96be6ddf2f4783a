"""The list of sequences, and a sequence's timeline."""

from rtq._attempts import writes
from tests.sequences.test_front_ends import chat  # noqa: F401


def test_a_sequence_is_one_timeline(chat, ada):  # noqa: F811
    page = ada.follow(ada.open("/sequences").one("#sequences"), "chat <1>")
    turns = [each.text for each in page.one("#turns").all("li")]
    assert len(turns) == len(chat)
    assert ("hello" in turns[0], "Send it?" in turns[1], "its turn" in turns[3]) == (True,) * 3
    assert "<b>hi</b>" in page.one("#state").text
    assert "hunter22" not in page.source
    assert ada.follow(ada.open("/task", id=chat[3].id), "chat <1>").url == page.url


def test_a_sequence_links_to_the_list_of_its_tasks(chat, site, ada):  # noqa: F811
    others = [site.add(), site.add(sequence="chat <1> ")]
    page = ada.follow(ada.open("/sequence", key="chat <1>"), "List its tasks")
    assert [task.id in page.source for task in chat + others] == [True] * 4 + [False] * 2
    page = ada.follow(ada.open("/sequence", key="chat <1> "), "List its tasks")
    assert [task.id in page.source for task in chat + others] == [False] * 5 + [True]


def test_the_timeline_drops_void_text_and_pages_back(site, ada):
    site.add_many(20, sequence="s")
    site.write(claim := site.one(), writes.Emit(b"\xa4void", total=1))
    site.fail(claim)
    site.write(claim := site.one(), writes.Emit(b"\xa4kept", total=1))
    site.complete(claim)
    site.drain()
    earlier = ada.follow(ada.open("/sequence", key="s"), "Earlier turns").one("#turns")
    assert (len(earlier.all("li")), [each.text for each in earlier.all("pre")]) == (5, ["kept"])


def test_a_sequence_that_has_moved_on_is_not_deleted(chat, site, ada):  # noqa: F811
    stale = ada.open("/sequence", key="chat <1>")
    site.advance(1)
    site.add(sequence="chat <1>")
    assert "nothing was done" in ada.press(stale, "Delete it", 409).text
    page = ada.press(ada.open("/sequence", key="chat <1>"), "Cancel the tasks")
    assert chat[3].info().actions[0].by == "ada"
    assert "No sequences" in ada.press(page, "Delete it").text
