"""What every family shares: the estimator contract, splits, bagging, files and threads."""
