"""The built-in levels. They use nothing that a level outside the package cannot."""
