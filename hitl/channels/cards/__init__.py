"""Layout that all channels share for a card: its values as text, and its forms' fields."""
