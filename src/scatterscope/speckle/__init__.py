"""Statistics of speckle: contrast, grain size, intensity law, decorrelation, spectra."""
