"""A network that is the user's own code: a checkpoint, and a `FILE.py:NAME` that builds the module for it.

The bundle holds that code unchanged, inside `remote/modeling_wrapped.py`. Only `naming` can be imported without torch.
"""
