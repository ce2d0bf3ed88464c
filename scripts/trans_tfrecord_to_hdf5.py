"""Records as MLPerf's HDF5. The same program as `bertune tfrecord-to-hdf5`."""

import sys

from bertune.cli import main

if __name__ == "__main__":
    sys.exit(main(["tfrecord-to-hdf5", *sys.argv[1:]]))
