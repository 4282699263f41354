"""What a bundle is made of, whose its files are, and how they get into a folder."""
