"""Made-up tables in which the text, a number and a category each bear on the label."""

import csv
import datetime
import random

from tests import support

LABELS = {"classify": "grade", "multilabel": "tags", "regress": "worth"}


def shop_rows(count, seed):
    chance, rows = random.Random(seed), []
    for number in range(count):
        mood, price, colour = chance.randrange(2), chance.randint(1, 2000), chance.choice(["red", "green", "blue"])
        words = [*chance.choices(support.FILLER, k=5), chance.choice([support.BAD, support.GOOD][mood])]
        worth = 2 * mood + price / 700 + 1.5 * (colour == "red")
        tags = ["liked"] * mood + ["dear"] * (price > 1000) + ["bright"] * (colour == "red")
        row = {"order_id": f"{seed}-{number}", "review": " ".join(words), "price": f"${price:,}", "Colour": colour}
        row["sold"] = str(datetime.date(2020, 1, 1) + datetime.timedelta(chance.randrange(900)))
        rows.append(row | {"grade": "high" if worth > 3 else "low", "tags": ",".join(tags), "worth": round(worth, 2)})
    return rows


def write_rows(path, rows, without=()):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [name for name in rows[0] if name not in without], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def shop_job(folder, model, task="classify", rows=None):
    """The flags of a short run. Its files have the task's own label, and not the other tasks'."""
    others = [label for own, label in LABELS.items() if own != task]
    return {
        "task_name": task,
        "train_file": write_rows(folder / "train.csv", rows or shop_rows(240, 0), others),
        "text_column": "review",
        "label_column": LABELS[task],
        "feature_columns": "all",
        "init_checkpoint": model,
        "output_dir": folder / "out",
        "max_seq_length": 16,
        "num_train_steps": 12,
        "train_batch_size": 16,
        "learning_rate": 3e-3,
        "recipe": "none",
        "explain_errors": False,
    }
