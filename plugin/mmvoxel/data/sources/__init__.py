"""Converters from each data source to the index."""
