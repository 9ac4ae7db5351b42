"""Time every feature through every interface, each beside its peer, and print a Markdown table.

    python -m benchmarks.speed [--only SECTION]... [--data DATA] [--chart FILE]

It needs Linux, wrk, Mosquitto and a machine with nothing else to do.
Without DATA, it leaves out the rows on real data.
Rows that do not meet their targets are listed afterwards, on standard error.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import (
    assom_speed,
    lvq_speed,
    speed_commands,
    speed_daemon,
    speed_http,
    speed_in_process,
    speed_mqtt,
    speed_one_sample,
    speed_real_encode,
    speed_real_learn,
)
from benchmarks.incidents.speed import monitor
from benchmarks.states.speed import states
from benchmarks.timing import Row
from somstream.models import warm_up

REAL_SECTIONS = (
    speed_real_learn.learn_real,
    speed_real_learn.kohonen_real,
    speed_real_encode.encode_real,
    speed_real_encode.encode_cosine,
    lvq_speed.lvq,
    lvq_speed.classify,
    speed_one_sample.classify_then_learn,
    speed_one_sample.maps,
    monitor,
    states,
)
"""Each takes the data's folder."""
GENERATED_SECTIONS = (
    speed_in_process.encode,
    speed_in_process.encode_one,
    speed_in_process.learn_kohonen,
    speed_in_process.learn_auto,
    speed_in_process.slowest_learn,
    speed_in_process.two_cores,
    speed_in_process.growth,
    assom_speed.assom,
    speed_daemon.small_requests,
    speed_daemon.batches,
    speed_daemon.under_load,
    speed_daemon.under_pressure,
    speed_daemon.many_models,
    speed_daemon.scraping,
    speed_daemon.starting,
    speed_http.http,
    speed_mqtt.mqtt,
    speed_commands.commands,
    speed_commands.report,
    speed_commands.cold_demo,
)


def draw(rows: list[Row], path: Path) -> None:
    """A bar for each row in which the peer is faiss or numbasom."""
    rows = [row for row in rows if row.peer.endswith(("faiss", "numbasom"))][::-1]
    figure, axes = plt.subplots(figsize=(8, 0.25 * len(rows) + 1), layout="constrained")
    colors = ["#2b6cb0" if row.peer.endswith("faiss") else "#c05621" for row in rows]
    bars = axes.barh([row.what for row in rows], [row.figure for row in rows], color=colors)
    axes.bar_label(bars, fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xlabel="times as fast as faiss (blue) or numbasom (orange)", ymargin=0.01, xmargin=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=[each.__name__ for each in REAL_SECTIONS + GENERATED_SECTIONS]
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    sections = {each.__name__: partial(each, arguments.data) for each in REAL_SECTIONS if arguments.data}
    sections |= {each.__name__: each for each in GENERATED_SECTIONS}
    if absent := set(arguments.only or ()) - sections.keys():
        parser.error(f"{absent.pop()} needs --data")
    warm_up()
    rows, on_real_data = [], []
    print("| what | somstream | beside | result |\n|---|---|---|---|")
    for name in arguments.only or sections:
        for row in sections[name]():
            rows.append(row)
            if name in (each.__name__ for each in REAL_SECTIONS):
                on_real_data.append(row)
            print(row, flush=True)
    for shortfall in filter(None, (row.shortfall for row in rows)):
        print(shortfall, file=sys.stderr)
    if arguments.chart:
        draw(on_real_data, arguments.chart)


if __name__ == "__main__":
    main()
