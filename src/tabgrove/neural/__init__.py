"""What the neural families share: one training loop, losses, optimisers and input encoding."""
