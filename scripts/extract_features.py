"""Each token's vectors. The same program as `bertune extract-features`."""

import sys

from bertune.cli import main

if __name__ == "__main__":
    sys.exit(main(["extract-features", *sys.argv[1:]]))
