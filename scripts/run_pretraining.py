"""BERT's pre-training: `bertune run --task_name=pretraining`, with the original's defaults."""

import sys

from bertune.cli import main

DEFAULTS = ["--task_name=pretraining", "--num_train_steps=100000", "--num_warmup_steps=10000", "--max_eval_steps=100"]

if __name__ == "__main__":
    sys.exit(main(["run", *DEFAULTS, *sys.argv[1:]]))
