"""Running a trained detector on photos, videos and cameras. Start at `predictor.Predictor`."""
