"""What each command does, from its files to its result. `cli` has the flags and printing."""
