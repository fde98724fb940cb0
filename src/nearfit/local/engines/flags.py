"""The marks on a fitted value."""

from enum import IntFlag


class Flag(IntFlag):
    """Why a fitted value deserves a second look."""

    LOWER_DEGREE = 1  # the window could not determine the polynomial
    EMPTY_WINDOW = 2  # no row had weight, so the nearest rows were used
    WIDENED = 4  # robust passes left too few rows, so the window grew
    OUTSIDE = 8  # beyond the range of the data
    FAR = 16  # many bandwidths from the rows that determine the value
    FIRTH = 32  # the window has too few of one class, or too few counts, so its likelihood was penalised
    APPROXIMATE = 64  # in a fit to chunks, the exact value would need rows that the summaries cannot replace
