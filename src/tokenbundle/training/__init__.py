"""`train`: a corpus to a verified bundle."""
