"""`encode`: a corpus to shards of ids, and reading them again."""
