"""What maps and detectors share, from an index to training, a score and predictions."""
