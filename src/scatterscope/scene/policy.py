"""What users are told about a recording."""

from scatterscope.core.findings import Finding


def sample_findings(frames: int, correlation_time: float) -> list[Finding]:
    """Say so if the frames are correlated, or worth few independent ones."""
    effective, findings = frames / correlation_time, []
    if correlation_time > 1.25:
        message = (
            f"Frames are correlated over about {correlation_time:.3g} frames, so {frames:,} are "
            f"worth {effective:,.0f} independent ones. The interval allows for that, but averaging "
            "frames will gain less than √N. Record for longer, or more slowly."
        )
        findings.append(Finding("correlated_frames", message))
    if effective < 1000:
        message = (
            f"The frames are worth only {effective:,.0f} independent ones. That supports few "
            "features, so the interval is wide and the true bound may lie lower still. Record "
            "5,000 independent frames or more."
        )
        findings.append(Finding("few_frames", message))
    return findings
