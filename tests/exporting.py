"""Checking an exported model against the estimator, in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from helpers import mixed_table
from numpy.testing import assert_allclose, assert_array_equal

ODD = mixed_table(300, seed=1)[0].astype({"town": object})
ODD.loc[:9, ["size", "colour"]] = np.nan, "mauve"
ODD.loc[10:14, ["size", "colour", "town"]] = np.inf, "RED", "nowhere"
ODD["joined"] += pd.to_timedelta(ODD.index % 3 * 4000, "s")


def feed(frame):
    def column(cells):
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(np.float64, na_value=np.nan)
        return np.array(["" if pd.isna(cell) else str(cell) for cell in cells], object)

    return {name: column(cells) for name, cells in frame.items()}


def assert_exports(model, path, rows=ODD):
    model.to_onnx(path / "m.onnx")
    onnx.checker.check_model(path / "m.onnx")
    session, used = (
        onnxruntime.InferenceSession(path / "m.onnx"),
        [k for k, v in model.column_kinds_.items() if v != "ignore"],
    )
    assert [each.name for each in session.get_inputs()] == used
    for part in (rows, rows[:1]):
        found = dict(
            zip(
                [each.name for each in session.get_outputs()],
                session.run(None, feed(part[used])),
                strict=True,
            )
        )
        if hasattr(model, "predict_proba"):
            assert_allclose(found["probabilities"], model.predict_proba(part), rtol=0, atol=1e-4)
            assert_array_equal(found["prediction"], model.predict(part))
        else:
            assert_allclose(found["prediction"], model.predict(part), rtol=0, atol=1e-4)
