"""Sparse tensors and their layers."""
