"""Point files, dataset indexes and their converters. Internal, but for the names in the docs."""
