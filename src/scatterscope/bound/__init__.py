"""Fisher information and the Cramér–Rao bound, estimated from samples."""
