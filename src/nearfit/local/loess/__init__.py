"""LOESS: local regression on one to four predictors, with the surfaces and statistics of R."""
