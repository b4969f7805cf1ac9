"""The presets that `--config` takes by name."""
