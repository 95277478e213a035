"""Running a trained detector on more than one photo."""
