"""Integrations cost nothing until they are imported, and say what they lack."""

import importlib
import subprocess
import sys

import pytest

import rtq

LIBRARIES = {"django": "django", "opentelemetry": "opentelemetry.trace", "sentry": "sentry_sdk"}


def test_import_rtq_loads_none():
    code = "import rtq, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rtq", "rtq.contrib", *LIBRARIES.values()}.intersection(loaded) == {"rtq"}


@pytest.mark.parametrize(("extra", "library"), LIBRARIES.items())
def test_a_missing_library_names_its_install_command(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"rtq.contrib.{extra}", raising=False)
    with pytest.raises(rtq.Misconfigured, match=rf"rtq\[{extra}\]: pip install '{extra}"):
        importlib.import_module(f"rtq.contrib.{extra}")
