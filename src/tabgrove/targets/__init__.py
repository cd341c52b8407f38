"""What is to be predicted: tasks, rows with their targets, splits and scores."""
