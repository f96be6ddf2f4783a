import re
from pathlib import Path
from types import SimpleNamespace

from tests.support.rig import waits

GUIDE = Path(__file__).parents[2] / "docs/guides/monthly-cap.md"


def test_the_guide_to_a_monthly_cap(rtq_sandbox, calls, go_to):
    (code,) = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    guide = {"__name__": "guide", "call_model": lambda url: SimpleNamespace(text=calls(url))}
    exec(code, guide)
    sandbox, urls = rtq_sandbox(guide["app"]), [f"page {n}" for n in range(26)]
    go_to(sandbox._link, 2096, 1, 30)
    large, small = guide["start"]("acme", urls), guide["start"]("zeta", urls[:1])
    sandbox.drain()
    assert (len(calls), small.info().state) == (25 + 1, "completed")
    ((_, subtask),) = waits(large)
    assert waits(guide["app"].get(subtask)) == [("budget", "tenant:acme")]
    guide["upgrade"]("acme")
    sandbox.drain()
    assert large.result(timeout=0) == urls
    go_to(sandbox._link, 2096, 12, 1)
    assert guide["bill"]("2096-01-01", "2096-02-01") == {"acme": 52, "zeta": 2}
