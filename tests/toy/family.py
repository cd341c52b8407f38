from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from tabgrove.fitting.family import Family, Fitter, View
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.model.bags import BagModel
from tabgrove.storage.state import checked


@dataclass(frozen=True)
class Line(BagModel):
    encoder: InputEncoder
    weights: np.ndarray  # [inputs, outputs]
    bias: np.ndarray

    effort: ClassVar = {}

    def predict_raw(self, table):
        return (self.encoder.transform(table)[:, :, None] * self.weights).sum(axis=1) + self.bias

    def to_state(self):
        return vars(self) | {"encoder": self.encoder.to_state()}


def fit_line(penalty, job):
    encoder, y = InputEncoder.fit(job.train, "quantile"), job.train.y
    if y.ndim == 1:  # each class is pulled towards a logit of 3
        y = np.where(y[:, None] == np.arange(len(job.task.classes)), 3, -3)[
            :, -job.task.n_outputs :
        ]
    x = np.c_[encoder.transform_rows(job.train), np.ones(len(y))]
    weighted = x.T * job.train.weight
    found = np.linalg.solve(weighted @ x + penalty * np.eye(x.shape[1]), weighted @ y)
    return Line(encoder, found[:-1].astype(np.float32), found[-1].astype(np.float32))


@dataclass
class ToyFamily(Family):
    penalty: float

    search_space: ClassVar = {"penalty": (0.01, 10.0, "log")}

    def fitter(self, plan):
        return Fitter(partial(fit_line, self.penalty))

    @staticmethod
    def load_model(state, layout, n_outputs):
        encoder = InputEncoder.from_state(state["encoder"], layout)
        weights = checked(state["weights"], np.float32, encoder.n_inputs, n_outputs)
        return Line(encoder, weights, checked(state["bias"], np.float32, n_outputs))

    @staticmethod
    def to_onnx(model, rows):

        return model.encoder.to_onnx(rows) @ model.weights + model.bias

    def views(self, fitted, table):
        yield View(
            "The toy's weights", "One per input.", lambda ax: ax.plot(fitted.bags[0].weights)
        )
