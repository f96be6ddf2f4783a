from tests.durable.conftest import calls, sandbox

__all__ = ["calls", "sandbox"]
