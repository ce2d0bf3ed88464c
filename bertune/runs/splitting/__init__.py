"""Hold-outs and folds, for every task. Start at `splitter.py`."""
