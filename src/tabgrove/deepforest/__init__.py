"""Deep Forest (Zhou and Feng, 2017): a cascade of forests, with multi-grained scanning."""
