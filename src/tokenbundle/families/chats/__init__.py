"""Chat templates as a source gets them, and the conversations of a corpus."""
