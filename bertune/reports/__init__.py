"""Writes results as text, JSON and HTML. Needs no TensorFlow."""
