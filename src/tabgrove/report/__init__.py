"""Results for people: tables of text, and one self-contained HTML page."""
