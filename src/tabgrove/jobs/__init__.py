"""The work behind each command: from files to models, scores and predictions."""
