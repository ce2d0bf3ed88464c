"""Training from Python. Import these names from `bertune`."""
