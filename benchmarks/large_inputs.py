"""Seconds and peak memory on inputs that are small on disk and large to read.

FOLDER holds `array.json.gz`, `text-10m.jsonl`, `text-under-10m.jsonl`, `dimension.xlsx`, `strings.xlsx`, and
`labels-train.csv` with `labels-dev.csv`: python benchmarks/large_inputs.py FOLDER
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "google/bert_uncased_L-2_H-128_A-2"
MEMORY_LIMIT = 1_500_000_000
ON_DEV = ["--train_file=labels-train.csv", "--dev_file=labels-dev.csv", "--do_eval"]
RUNS = [
    *(
        ["--task_name=classify", f"--train_file={x}"]
        for x in ("array.json.gz", "text-10m.jsonl", "dimension.xlsx", "strings.xlsx")
    ),
    [
        "--task_name=classify",
        "--train_file=text-under-10m.jsonl",
        "--do_predict",
        "--predict_from_file=text-under-10m.jsonl",
    ],
    ["--task_name=classify", *ON_DEV],
    ["--task_name=multilabel", *ON_DEV],
]


def main(folder: Path) -> None:
    # The runs inherit it, as they would `ulimit -d`.
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    print("| Flags | Status | Seconds | Peak MiB | Last words |\n|---|---|---|---|---|")
    for flags in RUNS:
        with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as said:
            command = [
                sys.executable,
                "-m",
                "bertune",
                "run",
                "--do_train",
                "--recipe=none",
                "--num_train_steps=2",
                "--train_batch_size=2",
            ]
            command += [f"--init_checkpoint={MODEL}", f"--output_dir={output}", *flags]
            began, process = time.monotonic(), subprocess.Popen(command, cwd=folder, stdout=said, stderr=said)
            # The peak counts the pages of TensorFlow's library files too.
            _, status, usage = os.wait4(process.pid, 0)
            said.seek(0)
            figures = [os.waitstatus_to_exitcode(status), round(time.monotonic() - began), usage.ru_maxrss >> 10]
            print(
                "|",
                " | ".join(map(str, [" ".join(flags[:2]), *figures, said.readlines()[-1].strip()[:90]])),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
