"""What every model shares: the fit protocol, selection, compilation and threads."""
