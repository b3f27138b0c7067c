"""Puts mmvoxel in the place of the hosts' compiled extensions."""
