"""Statistics of a frame, beyond the matched filters, in which the score method looks."""
