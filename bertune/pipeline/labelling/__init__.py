"""Making the most of few labels: guessing those of other rows, choosing rows to label, and what more would give."""
