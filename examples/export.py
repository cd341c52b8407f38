"""Export a model, and predict from raw columns with onnxruntime and NumPy alone."""

import numpy as np
import onnxruntime
import pandas as pd

from tabgrove import NODEClassifier

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {"months": rng.integers(1, 60, 500), "plan": rng.choice(["monthly", "yearly"], 500)}
)
y = np.where((X["plan"] == "monthly") & (X["months"] < 20), "leaves", "stays")
NODEClassifier(n_bags=2, random_state=0).fit(X, y).to_onnx("churn.onnx")

session = onnxruntime.InferenceSession("churn.onnx")
rows = {"months": np.array([3.0, np.nan]), "plan": np.array(["monthly", ""], object)}
prediction, probabilities = session.run(["prediction", "probabilities"], rows)
score = probabilities[0, 0]
print(prediction, probabilities)
