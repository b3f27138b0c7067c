"""Each module here lists its op family's `SHIMS`, for every project. Nothing else names it."""
