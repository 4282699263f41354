"""`python upload.py SOURCE REPO_ID [--rehearse]` is `tokenbundle upload`."""

import sys

from tokenbundle.cli import main

if __name__ == "__main__":
    sys.exit(main(["upload", *sys.argv[1:]]))
