"""`StateSpace`, with hidden or with measured states."""
