"""Trains a left-to-right model: `bertune run --task_name=lm --do_train`, with Grover's defaults."""

import sys

from bertune.cli import main

DEFAULTS = [
    *("--task_name=lm", "--do_train", "--optimizer=adafactor", "--max_seq_length=1024"),
    *("--num_train_steps=100000", "--num_warmup_steps=10000", "--max_eval_steps=100"),
]

if __name__ == "__main__":
    sys.exit(main(["run", *DEFAULTS, *sys.argv[1:]]))
