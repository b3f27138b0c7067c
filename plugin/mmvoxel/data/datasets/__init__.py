"""Converters from each dataset to the index."""
