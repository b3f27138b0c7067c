"""The camera branch of the map model. Read branch.py first."""
