"""One class for each loss, with its link, its range, its value and its derivatives."""
