"""TabNet (Arik and Pfister, 2021): sequential attention over a row's columns."""
