"""Turns a loop nest into the loop IR, through the `Level` protocol alone."""
