"""One fitted model of a recording: frame = brightness · response(θ, shift) + static + noise."""
