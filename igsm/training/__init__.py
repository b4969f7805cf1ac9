"""Training. `igsm.training.loop.train` is the way in."""
