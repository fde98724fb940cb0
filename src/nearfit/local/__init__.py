"""Local regression: bandwidths, the solve, robustness and inference, above the engines."""
