"""Configs, checkpoints, training, testing and predicting. It imports no host."""
