"""Deep learning on tables, as scikit-learn estimators that take the table as it is."""

import lazy_loader

from tabgrove import legacy

# scikit-learn, pandas and torch take seconds to import, so each name is loaded on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
legacy.install()
