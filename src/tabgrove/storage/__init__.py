"""What goes to disk: model files, checkpoints, and the atomic writes that both need."""
