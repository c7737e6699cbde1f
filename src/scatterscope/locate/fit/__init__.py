"""The response fit: the model of a recording, fitted to each new frame."""
