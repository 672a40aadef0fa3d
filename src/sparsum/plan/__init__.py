"""Chooses how to compute a definition: loop order, transposes, workspaces, tables and lanes."""
