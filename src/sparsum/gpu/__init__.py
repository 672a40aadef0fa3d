"""Runs the same nests on an NVIDIA GPU: maps their loops to threads, and launches them."""
