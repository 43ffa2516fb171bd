from tests.gate.conftest import desk, payments  # noqa: F401
