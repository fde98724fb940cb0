"""The `nearfit` command."""
