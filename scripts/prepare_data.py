"""Text as the records of a left-to-right model. The same program as `bertune prepare-data`."""

import sys

from bertune.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare-data", *sys.argv[1:]]))
