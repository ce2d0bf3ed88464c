"""Text as BERT's masked pairs. The same program as `bertune create-pretraining-data`."""

import sys

from bertune.cli import main

if __name__ == "__main__":
    sys.exit(main(["create-pretraining-data", *sys.argv[1:]]))
