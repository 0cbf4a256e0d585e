"""The sentences that open a report: which method is ahead, and whether its lead is significant."""

from collections.abc import Sequence
from typing import NamedTuple

from mmseg_cod.evaluation.report.notes import format_p_value, list_dataset_warnings
from mmseg_cod.evaluation.report.rows import Row, group_rows
from mmseg_cod.evaluation.report.significance import MIN_IMAGE_COUNT, Difference, compute_differences
from mmseg_cod.evaluation.summary import IMAGE_MEAN_MEASURES, LOWER_IS_BETTER


class Conclusion(NamedTuple):
    headline: str
    details: list[str]
    """One paragraph per test set."""


def build_conclusion(rows: Sequence[Row], test_sets: Sequence[str], measures: Sequence[str], main: str) -> Conclusion:
    """Compare each test set's best measured method with the comparable ones, in the first testable measure."""
    rows = [row for row in rows if row.kind == "test_set" and row.image_count]
    candidates = (name for name in measures if name in IMAGE_MEAN_MEASURES)
    measure = next((name for name in candidates if all(name in row.values for row in rows if row.runs)), "S")
    sign = 1 if measure in LOWER_IS_BETTER else -1
    rows = sorted((row for row in rows if measure in row.values), key=lambda row: sign * row.values[measure])
    outcomes: dict[tuple[str, str], list[str]] = {}  # (subject, verdict) -> test sets
    scores, details, has_better_published_row = [], [], False
    scope = "Of the measured methods, " if any(not row.runs for row in rows) else ""
    for test_set in test_sets:
        measured = [row for row in rows if row.dataset == test_set and row.runs]
        if not measured:
            continue
        leader, *others = block = max(
            group_rows(measured, lambda row: row.block).values(),
            key=lambda block: (len(block), block[0].image_count, any(row.method == main for row in block)),
        )
        value = leader.values[measure]
        sentences = [f"{test_set} ({leader.coverage}): {leader.method} has {measure} {value:.3f}"]
        scored_images = f"{test_set} ({leader.coverage})" if leader.is_partial else test_set
        if others:
            differences = [entry for other in others for entry in compute_differences(leader, other, [measure])]
            uncertain_methods = [entry.other for entry in differences if not entry.is_significant]
            sentences[0] += f", and {others[0].method} is next with {others[0].values[measure]:.3f}."
            sentences.append(_describe_significance(differences[0] if differences else None))
            if uncertain_methods and differences[0].is_significant:
                sentences.append(f"The lead over {_join_names(uncertain_methods)} is not significant.")
            if value == others[0].values[measure]:
                outcome = f"{leader.method} and {others[0].method} are tied", ""
            else:
                is_significant = differences and not uncertain_methods
                outcome = f"{leader.method} is ahead", "significant" if is_significant else "not significant"
            outcomes.setdefault(outcome, []).append(scored_images)
        else:
            sentences[0] += "."
            scores.append(f"{leader.method} has {measure} {value:.3f} on {scored_images}")
        if excluded := [row.method for row in measured if row not in block]:
            scope = "Of the measured methods that are comparable, "
            sentences.append(f"Not ranked with it, because the images or the protocol differ: {', '.join(excluded)}.")
        published = [row for row in rows if row.dataset == test_set and not row.runs and not row.is_ambiguous(measure)]
        if best := next((row for row in published if row.block == leader.block), None):
            has_better_published_row |= sign * best.values[measure] < sign * round(value, 3)
            sentences.append(
                f"The best comparable published score is {best.method}'s {best.values[measure]:.3f}; "
                "without per-image scores, that difference cannot be tested."
            )
        elif published:
            sentences.append("No published row has the same images and protocol.")
        details.append(" ".join(sentences + list_dataset_warnings([test_set])))
    headline = _compose_headline(outcomes, scores, measure, scope)
    return Conclusion(headline + " A published method scores better." * has_better_published_row, details)


def _compose_headline(
    outcomes: dict[tuple[str, str], list[str]], scores: Sequence[str], measure: str, scope: str
) -> str:
    if outcomes:
        clauses = [
            f"{subject} in {measure} on {_join_names(test_sets)}" + (f", and the lead is {verdict}" if verdict else "")
            for (subject, verdict), test_sets in outcomes.items()
        ]
        return scope + "; ".join(clauses) + "."
    if scores:
        return f"{_join_names(scores)}; no other measured method has the same images and protocol."
    return "No mask has an object, so only false alarms are scored."


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _describe_significance(difference: Difference | None) -> str:
    if difference is None or difference.images < MIN_IMAGE_COUNT:
        return f"A significance test needs at least {MIN_IMAGE_COUNT} images."
    runs = "one run each" if difference.runs_p is None else f"{format_p_value(difference.runs_p)} over the runs"
    return (
        f"The difference of {difference.difference:+.4f} is {'' if difference.is_significant else 'not '}significant "
        f"(95% interval over the images {difference.low:+.4f} to {difference.high:+.4f}; {runs})."
    )
