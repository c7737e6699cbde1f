"""The words for the columns of results. CSV files keep the names, and reports show the words."""

from scatterscope.core.digits import unit_symbol

# "{}" stands for the unit of the result's lengths, or of the row's parameter.
_ERRORS = {
    "x": "x{}",
    "y": "y{}",
    "at": "Value{}",
    "frames": "Frames",
    "rows": "Estimates",
    "spread": "Spread{}",
    "robust_spread": "Spread without outliers{}",
    "bias": "Mean error{}",
    "rms": "Rms error{}",
    "sigma": "Reported σ{}",
    "crb": "Bound{}",
    "outlier_rate": "Share of outliers",
    "Positions": "At each position",
    "Curve": "Along the range",
}
_SCORES = {
    "group": "Group",
    "frames": "Frames",
    "pcc": "Correlation (PCC)",
    "baseline_pcc": "PCC of the mean object",
    "jaccard": "Overlap (Jaccard)",
    "baseline_jaccard": "Overlap of the mean object",
    "ssim": "Structural similarity (SSIM)",
    "baseline_ssim": "SSIM of the mean object",
}
HEADINGS = {
    "localisation": _ERRORS,
    "measurement": _ERRORS,
    "stability": {
        "lag": "Frames averaged",
        "seconds": "Time (s)",
        "allan": "Allan deviation{}",
        "msd": "Mean squared displacement{²}",
        "Curve": "Against the averaging time",
    },
    "blind_reconstruction": {
        "frame": "Frame",
        "confidence": "Confidence",
        "outcome": "Outcome",
        "upright": "Way up known",
        "width": "Width",
        "height": "Height",
    },
    "reconstruction_evaluation": _SCORES
    | {
        "value": "Value",
        "calibration_error": "Calibration error of pixels",
        "confidence": "Mean confidence",
    },
    "explanation": _SCORES
    | {
        "objects": "Objects",
        "speckle": "Raw speckle",
        "latent": "Latent codes",
        "stage": "Stage",
        "column": "Sorted by",
        "classes": "Classes",
        "blocked": "Blocked path",
        "purity": "Neighbours in the same class",
        "purity_chance": "The same by chance",
        "probe": "Accuracy of a linear classifier",
        "probe_chance": "Its accuracy by chance",
        "neighbour_pcc": "PCC of the nearest training frame's object",
        "best_recall_pcc": "PCC of the best look-up",
        "nearer_own_object": "Share nearer their own object",
    },
    "study": _ERRORS
    | _SCORES
    | {
        "sigma": "Spread{}",
        "bias": "Bias{}",
        "robust_sigma": "Spread without outliers{}",
        "error": "Error{}",
        "estimate": "Estimate{}",
        "crb_with_motion": "Bound with motion{}",
        "effective_frames": "Independent frames",
        "sigma_over_crb": "Spread / bound",
        "lowest_over_crb": "Lowest spread / bound",
        "share_below_crb": "Share below the bound",
        "confident_share": "Share confident",
        "chosen_arch": "Chosen estimator",
        "validation_rms": "Rms error in validation{}",
        "validation_sigma": "Spread in validation{}",
        "validation_loss": "Validation loss",
        "training_loss": "Training loss",
        "parameters": "Trainable parameters",
        "probability": "Mean probability",
        "first_frame": "Probability in the first frame",
        "deviation_over_mean": "Standard deviation / mean",
        "lateral_lag": "Lateral distance (µm)",
        "axial_lag": "Axial distance (µm)",
        "pcc_spread": "Standard deviation of PCC",
        "mean_object_pcc": "PCC of the mean object",
        "gamma_order": "Gamma order",
        "gamma_misfit": "Misfit of the gamma law",
        "grain": "Grain size{}",
        "findings": "Findings",
        "axis": "Varied",
        "first": "First",
        "second": "Second",
        "given": "With",
        "metric": "Result",
        "ratio": "Second / first",
        "p_value": "p",
        "p_adjusted": "p among all pairs",
        "differ": "Differ",
    },
}


def heading(kind: str, name: str, unit: str | None = None) -> str:
    """The words for a column of a result of that `kind`. Those that users named keep their name."""
    known, (stem, _, axis) = HEADINGS.get(kind, {}), name.rpartition("_")
    if name in known:
        words = known[name]
    elif axis in ("x", "y") and "{}" in known.get(stem, ""):
        words = known[stem].replace("{}", f" in {axis}{{}}")
    else:
        return name
    symbol = unit_symbol(unit or "")
    return words.replace("{²}", f" ({symbol}²)" * bool(symbol)).replace(
        "{}", f" ({symbol})" * bool(symbol)
    )
