"""What the terms of each kind of result mean, for its report."""

_SPREAD = (
    "The spread is the standard deviation of repeated estimates of one true value. It is divided "
    "by the slope of the estimates against the truth, so an estimator gains nothing by shrinking "
    "towards the middle. The bias is the mean error, and the rms (root mean square) error holds "
    "both. Ranges in brackets are 95% intervals."
)
_SIGMA = (
    "σ is the standard deviation that the model reports for each estimate. If it is right, 95% of "
    "the errors lie within 1.96 σ."
)
_BOUND = (
    "The bound is the Cramér–Rao bound: the smallest spread that any unbiased estimator can have "
    "on one frame. A ratio to it near 1 means that only better frames can give better estimates."
)
_PCC = (
    "PCC is the Pearson correlation of a reconstruction with its object: 1 is perfect, and 0 is "
    "unrelated. The mean object is the average of the training objects. It ignores the frame, so "
    "only a score above its score was reconstructed."
)

READING = {
    "bound": (
        "The bound is a standard deviation: no unbiased estimator that is given one frame can "
        "scatter less. Averaging N independent frames divides it by √N. It follows from the Fisher "
        "information, which measures how much the frames change with a parameter, compared with "
        "their noise. For one parameter, the bound is 1/√information.",
    ),
    "speckle": (
        "The contrast is the standard deviation of the intensity over its mean. One fully "
        "developed speckle pattern has a contrast of 1, and the sum of N independent ones has "
        "1/√N. That N is the gamma order: two polarisations give 2, and motion during the exposure "
        "gives more. The grain size is the width of a typical bright spot.",
    ),
    "localiser": (
        "Held-out frames were kept from training, so the error on them is what to expect on new "
        "frames taken in the same way, within the range. To test that, run locate predict on "
        "frames with known values, and then locate evaluate.",
    ),
    "localisation": (_SPREAD, _SIGMA, _BOUND),
    "measurement": (_SPREAD, _SIGMA, _BOUND),
    "stability": (
        "The Allan deviation is the scatter that remains after averaging for a given time, taken "
        "from the differences of successive averages. Its lowest point tells how long it pays to "
        "average. σ is the standard deviation that the model reports for each estimate.",
    ),
    "blind_reconstruction": (
        "The confidence is the Pearson correlation (PCC) that an answer is expected to have with "
        "its object, once shifted and turned onto it: 1 is perfect.",
    ),
    "reconstruction_evaluation": (
        _PCC,
        "The Jaccard index is the area that the reconstruction and the object share, over the area "
        "that either covers. A group is called unseen if training held no such frames.",
    ),
    "study": (
        "A study repeats an analysis under each of several conditions. results.csv has a row for "
        "each run, with all digits. Where two conditions are compared, p is the chance of so large "
        "a difference if they were really alike.",
    ),
    "explanation": (
        _PCC,
        "A frame's latent code is what the network makes of it before it draws the object. Purity "
        "is the share of a frame's 10 nearest training frames that are in its class. A linear "
        "probe is a linear classifier, trained to tell the classes apart.",
    ),
}
