"""What a user must know about a result, and how much each thing matters."""

from collections.abc import Iterable
from dataclasses import dataclass, field

#: Every code, under its rank. docs/reference/findings.md gives the meaning and the remedy of each.
CODES = {
    # The answer is absent, or may be wrong by more than its stated uncertainty.
    "warning": """
        beats_bound below_bound clipped_target confounded_parameters dependent_components
        depends_on_sample_size different_preparation few_frames_for_basis few_grains
        interpolated_step label_unit lossy_compression mixed_files no_background
        no_better_than_mean no_information no_object no_response no_target not_recovered
        not_speckle not_the_training_rows only_seen_objects outside_training refused step_too_large
        unusable_frames unusual_frames
    """,
    # The answer holds, under a condition that the user should check or could improve.
    "caution": """
        background_rescaled blank_frames brightness_counts brightness_is_signal brightness_varies
        coarse_step condition_not_numeric correlated_frames correlations_unseen dead_pixels
        decay_unresolved detail_unresolved drift dropped_frames faint_targets few_frames few_values
        forward_model_rejected gross_errors half_turn_unknown half_written_frames ica_not_converged
        incomplete_recording labels_unchecked no_curve no_target_bounds no_test_groups
        noise_floor_removed not_confident not_decorrelated not_gamma offset_uncertain one_way_scan
        pairs_left_out preparation_unknown repeated_frames saturation sequence_unchecked shrinkage
        slope_unknown smooth_background static_background static_pattern step_unchecked
        stored_background stray_frames stray_labels target_absent target_at_edge undersampled
        values_look_alike
    """,
    # Something was noticed and dealt with.
    "note": """
        bad_pixels bound_with_motion brightness_left_out colour_converted colour_mosaic cosmic_rays
        counter_pixels frame_axis hot_pixels labels_converted labels_in_pixels labels_offset
        labels_turned masked_pixels missing_values motion_unresolved moving_target no_conditions
        no_labels objects_reduced other_targets outlying_frames several_targets simulated
        stored_region stored_results vignetting
    """,
}
RANKS = {code: rank for rank, codes in CODES.items() for code in codes.split()}


@dataclass(frozen=True)
class Finding:
    """A stable snake_case `code`, and a message with the count, the consequence and the remedy.

    `rank` is the code's own, unless this case is graver or milder and gives another.
    """

    code: str
    message: str
    rank: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if self.rank not in CODES:
            object.__setattr__(self, "rank", RANKS.get(self.code, "caution"))

    @property
    def heading(self) -> str:
        """Such as "Caution (few_frames)"."""
        return f"{self.rank.capitalize()} ({self.code})"


def ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Each finding once, the gravest first. That data are simulated is said before all else."""
    order = list(CODES).index
    unique = dict.fromkeys(findings)
    return tuple(sorted(unique, key=lambda f: (f.code != "simulated", order(f.rank))))
