"""Importing `mmvoxel.replace.TARGET` calls `replace_ops`, so that a config can."""
