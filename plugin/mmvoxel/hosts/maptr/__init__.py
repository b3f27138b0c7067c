"""Classes that extend those of a MapTR checkout."""
