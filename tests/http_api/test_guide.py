"""The page and the site of docs/guides/stream-to-a-browser.md, with a real worker."""

import runpy

import pytest

from tests.support.nginx import NAME, chromium
from tests.test_docs import blocks

GUIDE = "docs/guides/stream-to-a-browser.md"


@pytest.mark.slow
def test_the_page_shows_what_the_task_emits(fleet, serve, monkeypatch):
    (fleet.folder / "web.py").write_text(blocks(GUIDE, "python")[0])
    (fleet.folder / "index.html").write_text(blocks(GUIDE, "html")[0])
    monkeypatch.setenv("RTQ_URL", fleet.url)
    monkeypatch.chdir(fleet.folder)
    port = serve(runpy.run_path("web.py")["site"]).base_url.port
    fleet.worker(app="web:app", cwd=fleet.folder)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(f"http://{NAME}:{port}")
        assert page.locator("output", has_text="hello").text_content() == "You said: hello"
