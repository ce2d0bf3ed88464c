"""ROC-AUC and average precision, and the precision that a class is promised, in seeded simulations."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from bertune.metrics import calibration, class_precision, resampling, separation
from bertune.metrics.tallies import Tallies, rank_tallies

FUNCTIONS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def rows_of(golds, scores, labels="abc"):
    return [{f"gold:{gold}": 1, **ranks} for gold, ranks in zip(golds, rank_tallies(scores, labels), strict=True)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_resample_with_ties_is_scored_as_scikit_learn_scores_its_rows(name):
    random = np.random.RandomState(0)
    golds, scores = random.choice(list("abc"), 80), random.rand(80, 3).round(1)
    weights = random.randint(4, size=[3, 80]) * np.array([golds != "", golds != "c", golds == "c"])
    found = Tallies(rows_of(golds, scores)).measure([name, *"abc"], weights * 1.0)
    for value, own, present in zip(found, weights, ("abc", "ab"), strict=False):
        each = [FUNCTIONS[name](golds == x, scores[:, place], sample_weight=own) for place, x in enumerate(present)]
        assert value == pytest.approx(np.mean(each))
    assert np.isnan(found[2])


def test_the_rarer_of_two_classes_is_scored_and_an_absent_class_is_not():
    shares = np.array([0.9, 0.8, 0.3, 0.4, 0.1])
    targets, two = [["a"], ["b"], ["a"], ["b"], ["b"]], np.stack([shares, 1 - shares], 1)
    scores = separation.separation_scores(targets, two, "ab", has_one_label=True)
    assert (scores["roc_auc"], scores["average_precision"]) == pytest.approx((4 / 6, (1 + 2 / 4) / 2))
    scores = separation.separation_scores(targets, np.c_[two, shares], "abc", has_one_label=True)
    assert scores["average_precision"] == pytest.approx((0.75 + (1 + 2 / 3 + 3 / 4) / 3) / 2)
    assert "roc_auc/c" not in scores
    assert separation.separation_scores([["a"]] * 5, two, "ab", has_one_label=True) == {}


def test_the_paired_test_sees_a_better_order_and_not_another_scale():
    random = np.random.RandomState(0)
    golds, noise = np.where(np.arange(200) < 30, "a", "b"), random.normal(size=[200, 1])
    weak, strong = (noise + gap * (golds == "a")[:, None] for gap in (0.5, 2))
    first, rescaled, better = (rows_of(golds, x, "a") for x in (weak, np.exp(5 * weak), strong))
    assert resampling.difference([first], [rescaled], ["roc_auc", "a"])[2:] == (0, 0, 1)
    gap = resampling.difference([first], [better], ["roc_auc", "a"])
    assert gap.low > 0
    assert gap.p_value < 0.01
    # A third of these resamples lack the class.
    assert resampling.intervals(Tallies(rows_of("abbb", -np.arange(4.0)[:, None], "a")), {"": ["roc_auc", "a"]}) == {
        "": [1, 1]
    }


def answers(random, count, shares, flattery):
    """Each answer's class, confidence and truth. A class's log-odds are too high by its `flattery`."""
    classes, log_odds = random.choice(len(shares), count, p=shares), np.abs(random.normal(3, 2, count))
    return classes, special.expit(log_odds), random.rand(count) < special.expit(log_odds - flattery[classes])


def first_with(rows, precision):
    return next((row[0] for row in rows if row[1] >= precision), None)


@pytest.mark.parametrize(
    ("shares", "flattery", "count", "draws"),
    [
        ([0.85, 0.15], [0.5, 1.5], 300, 200),
        ([0.85, 0.15], [0.5, 1.5], 3000, 100),
        ([1 / 77] * 77, np.random.RandomState(1).normal(0.3, 0.7, 77), 1000, 10),
    ],
    ids=["few rows", "many rows", "many classes"],
)
def test_a_promised_precision_holds_on_new_rows_where_a_measured_one_does_not(shares, flattery, count, draws):
    random, flattery = np.random.RandomState(0), np.array(flattery)
    # The truth, without sampling: each class's precision above each of many confidences.
    log_odds = np.sort(np.abs(stats.norm.ppf(np.linspace(0.0001, 0.9999, 5000), 3, 2)))
    chances = special.expit(log_odds - flattery[:, None])
    misses = {"promised": [], "measured": []}
    for _ in range(draws):
        classes, confidences, truths = answers(random, count, shares, flattery)
        pooled = calibration.cutoffs(confidences, truths)
        for label, own in class_precision.by_class(classes.tolist(), confidences, truths, pooled).items():
            measured = calibration.cutoffs(confidences[classes == label], truths[classes == label])
            for kind, rows in (("promised", own.promised), ("measured", measured)):
                if (cutoff := first_with(rows, 0.9)) is not None:
                    misses[kind].append(chances[label, special.expit(log_odds) >= cutoff].mean() < 0.9)
                    assert kind == "measured" or cutoff >= first_with(pooled, 0.9)
    assert np.mean(misses["promised"]) <= 0.07
    assert np.mean(misses["measured"]) > 0.3
    assert len(misses["promised"]) > 0.5 * draws * len(shares)


def test_a_rare_class_beside_one_other_is_promised_clopper_and_pearsons_bound():
    labels, truths = ["rare"] * 20 + ["common"] * 2000, np.arange(2020) >= 2
    found = class_precision.by_class(labels, np.full(2020, 0.99), truths, [[0, 0.999, 1]])
    bound = stats.binomtest(18, 20, alternative="greater").proportion_ci().low
    assert [row[1] for row in found["rare"].promised] == pytest.approx([bound], abs=1e-3)
    assert found["rare"].measured[0][1:] == [0.9, 1]
    assert class_precision.by_class([], np.zeros(0), np.zeros(0, bool), [[0, 1, 1]]) == {}
