"""The exact nearest unit of a frozen codebook. Start at `nearest`.

Measuring every unit in float64 is slow, so a search first clamps the sample and the units to a box, rounds
them, and compares those. Clamping brings no two points farther apart. Rounding moves the sample and a unit
by known lengths, whose sum is called the slack. So no rough distance exceeds the true one by more than that.

The unit that is roughly nearest is then measured in float64. Another can beat it only if its rough distance
is within the slack of that measure, and only such candidates are measured too. Coarse rounding and a small
box therefore make more candidates, but never a wrong answer.
"""
