"""Talking to a bundle's model: `run` is the command, over `loading`, `conversation` and `replies`."""
