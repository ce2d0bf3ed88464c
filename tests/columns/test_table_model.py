"""What the columns add to a network whose scores are made up, so that what they should add is known."""

import numpy as np
import pytest

from bertune.modeling.heads.linear_layers import SoftmaxLayer, SquaredErrorLayer
from bertune.processors.columns.cells import Column
from bertune.processors.columns.fitting import Goal
from bertune.processors.columns.table import Table
from bertune.processors.data_processor import TableExample


def errors(of_text, of_columns, seed):
    """The squared errors on new rows of the whole model, of the network alone, and of the columns alone."""
    chance = np.random.default_rng(seed)
    numbers, codes, meaning = (
        chance.normal(size=(3000, 4)),
        chance.integers(40, size=(3000, 3)),
        chance.normal(size=3000),
    )
    labels = of_text * meaning + of_columns(numbers, codes) + chance.normal(size=3000) / 2
    # It sees what no word shows, and has learned some noise by heart.
    network = (of_text * meaning + chance.normal(size=3000) / 3)[:, None]
    cells = [
        dict(zip("abcdefg", [*x.tolist(), *map(str, y)], strict=True)) for x, y in zip(numbers, codes, strict=True)
    ]
    rows = [TableExample(n, f"word{n % 50} {n}", None, labels[n], own) for n, own in enumerate(cells)]

    def goal_of(examples):
        return Goal(SquaredErrorLayer(1), np.float32([[x.label] for x in examples]), np.ones(len(examples), np.float32))

    table = Table([Column(name, "number" if name < "e" else "category") for name in "abcdefg"])
    table.fit(rows[:800], goal_of, 1)
    table.shares, _ = table.weighed(rows[800:900], network[800:900], goal_of(rows[800:900]))
    found = (
        table.scores(rows[900:], network[900:]),
        network[900:],
        table.scores_without_text(rows[:800], rows[900:], goal_of),
    )
    return [float(np.mean((own[:, 0] - labels[900:]) ** 2)) for own in found]


def test_columns_of_noise_cost_next_to_nothing():
    whole, text_alone, _ = errors(1, lambda numbers, codes: 0, 0)
    assert whole < 1.04 * text_alone


def test_a_text_of_noise_costs_next_to_nothing():
    whole, _, columns_alone = errors(0, lambda numbers, codes: numbers[:, 0] + codes[:, 0] % 2, 1)
    assert whole < 1.04 * columns_alone


def test_both_parts_add_up_and_columns_may_act_together():
    whole, text_alone, columns_alone = errors(1, lambda numbers, codes: 1.5 * np.sign(numbers[:, 0] * numbers[:, 1]), 2)
    assert whole < 0.7 * min(text_alone, columns_alone)


def test_no_dev_row_is_answered_by_shares_that_it_helped_to_choose():
    chance = np.random.default_rng(0)
    rows = [TableExample(n, f"t {n}", None, n % 2, {"a": chance.normal() + n % 2}) for n in range(120)]

    def goal_of(examples):
        return Goal(SoftmaxLayer(2), np.eye(2, dtype=np.float32)[[x.label for x in examples]], np.ones(len(examples)))

    table, network = Table([Column("a", "number")]), chance.normal(size=(20, 2))
    table.fit(rows[:100], goal_of, 2)
    shares, scores = table.weighed(rows[100:], network, goal_of(rows[100:]))
    rows[100].label = 1
    other_shares, other_scores = table.weighed(rows[100:], network, goal_of(rows[100:]))
    assert other_shares != pytest.approx(shares)
    assert other_scores[0] == pytest.approx(scores[0])
