"""Command lines: `mmvoxel`, and the scripts in tools/."""
