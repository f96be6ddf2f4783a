"""A task with `keep=False`, in the console."""


def test_its_page_says_what_will_happen_and_then_that_it_has(site, ada):
    task = site.add(keep=False)
    assert "is erased once it completes" in ada.open("/task", id=task.id).text
    site.drain()
    page = ada.open("/task", 404, id=task.id)
    assert "has completed, and was erased because it had keep=False" in page.text
