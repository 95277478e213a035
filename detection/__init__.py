"""Object detectors that run on minigrad."""
