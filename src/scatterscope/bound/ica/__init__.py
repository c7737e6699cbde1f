"""The estimator of Starshynov et al. (doi:10.1038/s41566-025-01657-6), supplement S3."""
