"""Other libraries' interfaces, as thin layers on tabgrove's estimators."""
