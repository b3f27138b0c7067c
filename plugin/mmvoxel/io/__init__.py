"""Point, table, pose and map files. Nothing here knows about datasets."""
