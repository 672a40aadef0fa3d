"""Element types that are stored in one form and computed in another."""
