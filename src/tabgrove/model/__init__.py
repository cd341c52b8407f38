"""A fitted model, with its calibration, decisions, intervals, explanations and drift checks."""
