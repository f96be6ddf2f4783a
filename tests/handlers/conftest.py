from tests.durable.conftest import sandbox

__all__ = ["sandbox"]
