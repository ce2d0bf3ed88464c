"""How much a process grows over twenty fits, each followed by a prediction: python benchmarks/many_fits.py"""

import csv
import gc
import re
from pathlib import Path

from bertune import TextClassifier


def resident_mb():
    gc.collect()
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6


with (Path(__file__).parent.parent / "examples/reviews.csv").open() as file:
    texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
sizes = []
for seed in range(20):
    model = TextClassifier("google/bert_uncased_L-2_H-128_A-2", num_train_steps=10, seed=seed, verbose=False)
    model.fit(texts, labels).predict(texts)
    sizes.append(resident_mb())
    print(f"Fit {seed + 1}: {sizes[-1]} MB", flush=True)
print(f"Growth after the first: {max(sizes) - sizes[0]} MB at most, and {sizes[-1] - sizes[0]} MB at the end.")
