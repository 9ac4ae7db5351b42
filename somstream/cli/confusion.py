"""The accuracy and confusion that `classify` and `evaluate` report."""

from collections import Counter
from collections.abc import Sequence

from somstream.cli.printing import shown
from somstream.protocol.labels import Label, label_keys, label_of

_MAX_CLASSES_IN_MATRIX = 30
_MAX_MISTAKES_LISTED = 20

LabelPairs = Counter[tuple[str | None, str]]
"""How often each true label got each answer. They are text, since a file cannot tell the label 8 from "8"."""


def count_pairs(pairs: LabelPairs, truths: Sequence[Label | None], answers: Sequence[Label | None]) -> None:
    for (truth, answer), count in Counter(zip(label_keys(truths), label_keys(answers), strict=True)).items():
        true_text = None if truth is None else shown(label_of(truth))
        pairs[true_text, "(none)" if answer is None else shown(label_of(answer))] += count


def confusion_report(pairs: LabelPairs) -> list[str]:
    """Lines to print. Rows without a true label count for nothing."""
    counts = Counter(
        {(truth, answer): count for (truth, answer), count in pairs.items() if truth is not None}
    )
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
