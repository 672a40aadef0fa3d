"""The loop nest: how one tensor is computed, before anything is said of storage."""
