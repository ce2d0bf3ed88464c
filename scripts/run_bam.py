"""Multi-task training with BAM's arguments. The same program as `bertune bam`."""

import sys

from bertune.cli import main

if __name__ == "__main__":
    sys.exit(main(["bam", *sys.argv[1:]]))
