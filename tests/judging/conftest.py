import pytest
from helpers import TREES

from tabgrove import BoostedTreesClassifier
from tabgrove.datasets import make_payments


def payments(n_rows, seed):
    X = make_payments(n_rows, random_state=seed)
    return X, X.pop("status")


@pytest.fixture(scope="session")
def new_payments():
    return payments(20_000, 1)


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The file of a model with a budget of alerts."""
    model = BoostedTreesClassifier(**TREES | {"n_bags": 4}, threshold={"alert_rate": 0.03})
    path = tmp_path_factory.mktemp("judging") / "fraud.tabgrove"
    model.fit(*payments(20_000, 0)).save(path)
    return path
