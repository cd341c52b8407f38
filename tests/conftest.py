from functools import partial

import pytest
from helpers import CLASSIFIERS, NETWORK_CLASSIFIERS, NETWORK_REGRESSORS, REGRESSORS
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def _each(estimators):
    """A fixture that builds each quick estimator in turn; keywords override its settings."""

    @pytest.fixture(scope="session", params=estimators, ids=lambda entry: entry[0].__name__)
    def build(request):
        return partial(request.param[0], **request.param[1])

    return build


classifier, regressor = _each(CLASSIFIERS), _each(REGRESSORS)
network_classifier, network_regressor = _each(NETWORK_CLASSIFIERS), _each(NETWORK_REGRESSORS)


@pytest.fixture
def ticks():
    """A stand-in for `time`: a hundredth of a second passes at every look."""

    class Clock:
        now = 0.0

        def monotonic(self):
            self.now += 0.01
            return self.now

    return Clock()
