"""Configs, checkpoints, training and testing, for either task and on either runner."""
