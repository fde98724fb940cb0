"""Arrays, dates and data frames in; one validated float64 sample out."""
