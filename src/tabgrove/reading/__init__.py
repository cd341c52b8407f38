"""Files as people save them, read into pandas frames."""
