"""One module for each family of operations: see suite.py."""
