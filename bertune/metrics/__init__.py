"""Metrics as plain functions of targets and predictions. Needs no TensorFlow."""

from bertune.metrics.answers import answer_scores
from bertune.metrics.classification import accuracy, binary_f1, label_scores, matthews_correlation
from bertune.metrics.entities import entity_scores
from bertune.metrics.ranking import ranking_scores
from bertune.metrics.regression import mean_squared_error, pearson, r_squared, spearman

__all__ = [
    "accuracy",
    "answer_scores",
    "binary_f1",
    "entity_scores",
    "label_scores",
    "matthews_correlation",
    "mean_squared_error",
    "pearson",
    "r_squared",
    "ranking_scores",
    "spearman",
]
