"""Fitting the presence classifier, and choosing its threshold."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

MISS_COST = 4.0  # of erasing one percent of the objects, relative to marking one percent of the empty scenes
_FEATURE_VARIANCE = 1e-2  # of the Gaussian prior on each feature's weight
_SCORE_VARIANCE = 1.0  # of the priors on the weights of the maximum logit and of the previous score
_BIAS_VARIANCE = 25.0
_DEFAULT_MAX_LOGIT = 5.0  # without data, scenes whose maximum logit is below this count as empty


def _compute_class_weights(has_object: np.ndarray) -> np.ndarray:
    """Weights that sum to 1 in each class that occurs."""
    return 1 / np.bincount(has_object, minlength=2)[has_object.astype(int)]


def fit_classifier(summaries: np.ndarray, has_object: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """Class-balanced logistic regression on (N, D) ``summaries``, whose last column is the maximum logit.

    The result and ``previous`` are D weights followed by the bias. The prior is centered on ``previous``, so a few
    scenes adjust a classifier that many have fitted. Its scale is a free parameter, so a new domain can undo it.
    """
    inputs = np.c_[summaries, np.ones(len(summaries))].astype(float)
    if previous is None:
        previous = np.r_[np.zeros(summaries.shape[1] - 1), 1, -_DEFAULT_MAX_LOGIT]
    means = np.r_[inputs[:, :-1].mean(0), 0]
    previous_scores = inputs @ previous
    design = np.c_[inputs - means, previous_scores]
    variances = np.r_[np.full(len(previous) - 2, _FEATURE_VARIANCE), _SCORE_VARIANCE, _BIAS_VARIANCE, _SCORE_VARIANCE]
    design *= np.sqrt(variances)
    weights, signs = _compute_class_weights(has_object) * len(has_object) / 2, np.where(has_object, 1, -1)

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signs * (previous_scores + design @ parameters)
        loss = weights @ np.logaddexp(0, -margins) + parameters @ parameters / 2
        return loss, parameters - (weights * signs * expit(-margins)) @ design

    update = minimize(compute_loss, np.zeros(len(variances)), jac=True, method="L-BFGS-B").x * np.sqrt(variances)
    classifier = previous * (1 + update[-1]) + update[:-1]
    classifier[-1] -= means @ update[:-1]
    return classifier


def choose_threshold(scores: np.ndarray, has_object: np.ndarray) -> float:
    """The score that minimizes ``MISS_COST`` times the miss rate plus the false-alarm rate.

    Both rates are smoothed, and a weak prior favors 0, so that a few scenes cannot move the threshold far.
    """
    if has_object.all() or not has_object.any():
        return 0.0
    thresholds = np.linspace(-12, 12, 241)
    errors = expit(2 * np.where(has_object, 1, -1) * (thresholds[:, None] - scores))
    costs = errors @ (_compute_class_weights(has_object) * np.where(has_object, MISS_COST, 1))
    return float(thresholds[np.argmin(costs + 0.05 * thresholds**2 / max(len(scores), 1))])
