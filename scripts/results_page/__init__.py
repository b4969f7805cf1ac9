"""The tables and figures of docs/results.md and docs/planning.md, for show_results.py."""
