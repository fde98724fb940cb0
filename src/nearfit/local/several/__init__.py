"""Local fits on several predictors: which engine answers, and automatic smoothing."""
