from tests.mail.conftest import office, smtp

__all__ = ["office", "smtp"]
