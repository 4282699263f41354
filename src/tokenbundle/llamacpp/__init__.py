"""GGUF files for llama.cpp: writing one, and checking anybody's against its source.

llama.cpp has a tokenizer of its own, which a file only configures. `tokenizer` says what it does with a given file, so
that the file can be compared with the source part by part, with or without llama.cpp on the machine.
"""
