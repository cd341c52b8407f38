"""Real tables that ship inside scikit-learn."""

import pandas as pd
from sklearn.datasets import load_breast_cancer


def breast_cancer() -> pd.DataFrame:
    """Breast Cancer Wisconsin (Wolberg, Street and Mangasarian): 569 rows, target "diagnosis"."""
    bundle = load_breast_cancer(as_frame=True)
    return bundle.data.assign(diagnosis=bundle.target_names[bundle.target])
