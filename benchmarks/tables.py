"""Tables with text: the recipe with every column, and with columns of noise. The test rows choose nothing.

python benchmarks/tables.py DATA WORK [CASE ...]

DATA has the folders `clothing` and `chocolate`, each with `train.csv` and `test.csv`.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score, roc_auc_score

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The folder, the task, the text and the label.
TASKS = {
    "chocolate": ("chocolate", "regress", "most_memorable_characteristics", "rating"),
    "rating": ("clothing", "regress", "Title,Review Text", "Rating"),
    "recommended": ("clothing", "classify", "Title,Review Text", "Recommended IND"),
    "titles": ("clothing", "classify", "Title", "Recommended IND"),
}
# A case is a task with its own columns, with those and noise, or with only noise.
CASES = ("chocolate", "rating", "recommended", "chocolate+noise", "chocolate=noise", "titles=noise")


def bertune(*arguments):
    subprocess.run([sys.executable, "-m", "bertune", *map(str, arguments)], check=True)


def noise(rows, seed):
    chance = np.random.default_rng(seed)
    columns = {f"noise_number_{x}": chance.normal(size=rows).round(3) for x in range(5)}
    columns |= {f"noise_category_{x}": [f"c{y}" for y in chance.integers(x, size=rows)] for x in (2, 10, 100, 500)}
    return pd.DataFrame(columns | {"noise_date": np.datetime64("2020-01-01") + chance.integers(1500, size=rows)})


def measure(data, work, case):
    name = case.replace("=", "+").partition("+")[0]
    folder, task, text, label = TASKS[name]
    files, run = [data / folder / f"{split}.csv" for split in ("train", "test")], work / case
    for seed, source in enumerate(files if case != name else ()):
        table = pd.read_csv(source, dtype=str, keep_default_na=False)
        kept = table[[*text.split(","), label]] if "=" in case else table
        files[seed] = work / f"{case}-{source.name}"
        pd.concat([kept, noise(len(table), seed)], axis=1).to_csv(files[seed], index=False)

    began = time.monotonic()
    bertune(
        *("run", f"--task_name={task}", f"--train_file={files[0]}", f"--text_column={text}", f"--label_column={label}"),
        *("--feature_columns=all", f"--init_checkpoint={MODEL}", f"--output_dir={run}", "--do_train"),
        *("--do_predict", f"--predict_file={files[1]}"),
    )
    minutes = (time.monotonic() - began) / 60
    answers, gold = pd.read_json(run / "predictions.jsonl", lines=True), pd.read_csv(files[1])[label]
    if task == "regress":
        score = f"R² {r2_score(gold, answers['value']):.4f}"
    else:
        score = f"AUC {roc_auc_score(gold, [own['1'] for own in answers['probabilities']]):.4f}"

    bertune("run", f"--output_dir={run}", "--do_eval", f"--dev_file={files[1]}", "--noexplain_errors")
    (report,) = run.glob("eval_*/report.json")
    print(f"{case}: {score}, in {minutes:.1f} minutes", flush=True)
    for outcome in json.loads(report.read_text())["baselines"]:
        print("   ", {key: outcome[key] for key in ("name", "scores", "model", "verdict", "interval")}, flush=True)


if __name__ == "__main__":
    data_folder, work_folder = map(Path, sys.argv[1:3])
    work_folder.mkdir(parents=True, exist_ok=True)
    for own_case in sys.argv[3:] or CASES:
        measure(data_folder, work_folder, own_case)
