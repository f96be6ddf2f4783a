"""docs/troubleshooting.md quotes what rtq really says, so that a search for a message finds it."""

import re

from tests.support.processes import ROOT
from tests.test_docs import blocks

PAGE = "docs/troubleshooting.md"


def test_each_quoted_message_is_in_the_source():
    files = [*ROOT.glob("rtq/**/*.py"), *ROOT.glob("lua/**/*.lua")]
    source = "\n".join(file.read_text() for file in files)
    source = re.sub(r'"\n +f?"', "", source)  # Joins the parts of a message that spans lines.
    prose = re.sub(r"(`+)[^`]+\1", "", (ROOT / PAGE).read_text())
    quoted = re.findall(r'"(.+?)"', prose)
    assert len(quoted) > 40
    # An ellipsis stands for a part that the message fills in.
    patterns = {each: ".+".join(map(re.escape, each.split(" … "))) for each in quoted}
    assert [each for each, pattern in patterns.items() if not re.search(pattern, source)] == []


def test_the_first_example_is_what_why_prints(real_rig, cli):
    real_rig.app.handler("greet").using(id="welcome", queue="mail").enqueue()
    assert f"$ rtq why welcome\n{cli('why', 'welcome').stdout}" == blocks(PAGE, "console")[0]
