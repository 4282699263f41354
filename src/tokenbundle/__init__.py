"""Publish a custom tokenizer as a Hugging Face repo that gives every reader the training-time ids."""
