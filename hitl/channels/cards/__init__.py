"""Layout that all channels share for a card: its params as text, and its edit form's fields."""
