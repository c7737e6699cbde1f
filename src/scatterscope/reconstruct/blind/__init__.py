"""Objects from their speckle alone, with no training pairs."""
