"""Layout that all channels share for a card: its params as text, and its edit form's fields."""

from hitl.views import Card, Choice, read_card

__all__ = ["Card", "Choice", "read_card"]
