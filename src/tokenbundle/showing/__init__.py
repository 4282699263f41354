"""`show`: tokens for people, and tokenizers side by side."""
