"""Position estimators and their evaluation."""
