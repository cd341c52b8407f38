"""Scoring a fitted model on labelled rows, and watching new rows for drift."""
