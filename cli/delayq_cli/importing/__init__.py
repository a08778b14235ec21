"""`delayq import`: reads a file twice, first to check all of it and then to send it, holding one batch at a time."""
