"""Helpers on arrays of integers, which know nothing of iGSM: sets, draws, hashes, sequences."""
