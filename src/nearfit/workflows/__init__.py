"""Work that involves several fits."""
