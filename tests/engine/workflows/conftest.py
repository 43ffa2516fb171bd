from tests.engine.conftest import payments  # noqa: F401
