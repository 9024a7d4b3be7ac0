"""Making better files from what a model computes on some text. This runs in a worker process."""
