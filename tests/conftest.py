from functools import partial

import pytest
from helpers import CLASSIFIERS, REGRESSORS
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=CLASSIFIERS, ids=lambda entry: entry[0].__name__)
def classifier(request):
    """Builds each family's quick classifier; keywords override its settings."""
    return partial(request.param[0], **request.param[1])


@pytest.fixture(scope="session", params=REGRESSORS, ids=lambda entry: entry[0].__name__)
def regressor(request):
    return partial(request.param[0], **request.param[1])
