"""NODE: neural oblivious decision ensembles (Popov, Morozov and Babenko, 2020)."""
