"""How the features change with θ: by shifting their mean maps, or by regression on labels."""
