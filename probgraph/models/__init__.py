"""The estimators: settings, docstrings and delegation."""
