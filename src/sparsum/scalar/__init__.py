"""Element types and the operator table."""
