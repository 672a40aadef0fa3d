"""The NumPy-like front end."""
