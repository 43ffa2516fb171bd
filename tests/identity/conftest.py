from tests.channels.email.conftest import office, smtp

__all__ = ["office", "smtp"]
