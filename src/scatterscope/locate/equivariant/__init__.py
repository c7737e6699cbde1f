"""The default localiser: a shift-equivariant network that gives a posterior over position."""
