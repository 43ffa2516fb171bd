"""What people are shown of a review, whatever the channel. All of its text is plain text."""

from hitl.channels.cards.build import read_card
from hitl.channels.cards.model import Card, Choice, Fact

__all__ = ["Card", "Choice", "Fact", "read_card"]
