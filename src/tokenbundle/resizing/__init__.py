"""`extend` and `trim`: a trained model's vocabulary grows or shrinks, and its weights follow.

The source is packed, that bundle's files are edited, and the result is packed and verified like any other source.
"""
