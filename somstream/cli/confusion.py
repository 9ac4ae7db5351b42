"""The accuracy and confusion that `classify` reports."""

from collections import Counter

from somstream.cli.printing import shown

_MAX_CLASSES_IN_MATRIX = 30
_MAX_MISTAKES_LISTED = 20

LabelPairs = Counter[tuple[object, object]]
"""How often each true label got each answer."""


def confusion_report(pairs: LabelPairs) -> list[str]:
    """Lines to print. Rows without a true label count for nothing."""
    # Compared as text, since a file cannot tell the label 8 from "8".
    counts: Counter[tuple[str, str]] = Counter()
    for (truth, answer), count in pairs.items():
        if truth is not None:
            counts[shown(truth), "(none)" if answer is None else shown(answer)] += count
    if not counts:
        return ["No row has a true label, so there is no accuracy."] if pairs else []
    right = sum(count for (truth, answer), count in counts.items() if truth == answer)
    accuracy = f"Accuracy: {right / counts.total():.2%} ({right:,} of {counts.total():,})."
    classes = _in_order({label for pair in counts for label in pair})
    if len(classes) <= _MAX_CLASSES_IN_MATRIX:
        return [accuracy, "Confusion, with a row for each true label:", *_matrix(counts, classes)]
    mistakes = [
        f"  {truth} taken for {got}: {n:,}" for (truth, got), n in counts.most_common() if truth != got
    ]
    if not mistakes:
        return [accuracy]
    return [accuracy, "Most frequent confusions:", *mistakes[:_MAX_MISTAKES_LISTED]]


def _in_order(labels: set[str]) -> list[str]:
    return sorted(labels, key=lambda label: label.zfill(20) if label.isdigit() else label)


def _matrix(counts: Counter[tuple[str, str]], classes: list[str]) -> list[str]:
    truths = _in_order({truth for truth, _ in counts})
    rows = [
        ["", *classes],
        *([truth, *(str(counts[truth, answer]) for answer in classes)] for truth in truths),
    ]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(map(str.rjust, row, widths)) for row in rows]
