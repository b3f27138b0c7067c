"""Finds the names that a checkout uses and the stand-ins lack. Its source is read, never run."""
