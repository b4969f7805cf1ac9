"""The run directory, which is the only link between stages, and the devices they run on."""
