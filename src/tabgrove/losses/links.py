"""Links, which say how a model's raw outputs relate to the means or probabilities it predicts."""

from enum import StrEnum

import numpy as np
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from tabgrove.arrays import Floats


class Link(StrEnum):
    IDENTITY = "identity"
    LOG = "log"
    LOGIT = "logit"  # each output is the log-odds of one class or label
    SOFTMAX = "softmax"  # the outputs of a row are the logits of classes that exclude each other

    def to_mean(self, raw: Floats) -> Floats:
        """Turn raw outputs [rows, outputs] into means or probabilities."""
        if self is Link.SOFTMAX:
            return np.asarray(softmax(raw, axis=1))
        if self is Link.LOGIT:
            return np.asarray(expit(raw))
        return np.exp(raw) if self is Link.LOG else raw

    def to_raw(self, mean: Floats) -> Floats:
        """Return raw outputs that `to_mean` turns into these means."""
        if self is Link.LOGIT:
            return np.asarray(logit(mean))
        return mean if self is Link.IDENTITY else np.log(mean)

    def log_probabilities(self, raw: Floats) -> Floats:
        """Return the logarithms of probabilities that add up to 1 along the last axis."""
        if self is Link.SOFTMAX:
            return np.asarray(log_softmax(raw, axis=1))
        return np.asarray(log_expit(raw[..., None] * [-1, 1]))
