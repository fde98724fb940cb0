"""Summaries and pictures of a fit."""
