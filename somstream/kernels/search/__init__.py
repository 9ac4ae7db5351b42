"""The exact nearest unit of a frozen codebook. Start at `nearest`.

Measuring every unit in float64 is slow, so each search first rounds the sample and the units, to whole steps
or to float32, and compares those. Rounding moves the sample and a unit by known lengths, whose sum is called
the slack. By the triangle inequality, a rounded distance is within the slack of the true one. So if r is the
least rounded distance, the true winner is truly within r + slack, and its rounded distance is at most
r + 2 slack. Only the units within that radius, the candidates, are measured in float64.

Coarse rounding therefore makes more candidates, but never a wrong answer.
"""
