"""Tables that need no download."""
