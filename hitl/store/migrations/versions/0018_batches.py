"""Model turns that go through the Message Batches API."""

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    pass
