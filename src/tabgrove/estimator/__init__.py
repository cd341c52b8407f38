"""The scikit-learn face: classes that store settings, start a fit, and serve its result."""
