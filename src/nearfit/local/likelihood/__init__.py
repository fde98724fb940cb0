"""Local fits to classes, shares and counts: around each query, a weighted likelihood is maximised."""
