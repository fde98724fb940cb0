"""Global models: one polynomial or hyperplane for all the rows."""
