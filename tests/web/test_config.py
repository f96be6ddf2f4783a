"""The page of apps and their declarations."""

from tests.support.apps import Apps


def test_it_says_what_is_in_force_and_who_declared_it(site, ada):
    apps = Apps(site)
    assert "No app has declared anything" in ada.open("/config").text
    apps.declaring("a", "<shop>", {"db": {"concurrency": 1}}, failed="90d")
    apps.declaring("b", "crm", {"db": {"concurrency": 6}})
    apps.stop("a")
    words = " ".join(ada.open("/config").text.split())
    assert "retention failed 90d <shop>, crm (the default)" in words
    assert "resource db concurrency 1 <shop>, crm (6)" in words
    assert "rtq config '--forget=<shop>'" in words
