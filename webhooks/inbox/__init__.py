"""The pages that people use: the inbox, signing in to it, and what mailed links open."""
