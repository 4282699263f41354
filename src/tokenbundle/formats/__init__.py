"""The kinds of file that a vocabulary comes in: reading them, checking them, and converting between them."""
