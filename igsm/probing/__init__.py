"""Probes of a frozen model."""
