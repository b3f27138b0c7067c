"""Stand-ins for whole packages."""
