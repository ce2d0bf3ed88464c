"""The task that gives a text a vector."""
