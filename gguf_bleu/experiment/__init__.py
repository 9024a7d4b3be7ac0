"""What to run, what comes next, and running it."""
