"""The task of detecting boxes."""
