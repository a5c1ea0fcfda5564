#!/usr/bin/env python3
"""Draws the ratios that `./dev bench --json` writes: chart.py < results.json > chart.svg."""

import json
import math
import sys
from html import escape

LEFT, TOP, ROW, DOUBLING = 260, 46, 15, 80


def x_of(ratio: float) -> float:
    return LEFT + DOUBLING * (1 + math.log2(ratio))


def main() -> None:
    rows = [row for row in json.load(sys.stdin)["graphs"] if row.get("ratio")]
    bottom = TOP + ROW * len(rows)
    size = f'width="{x_of(32) + 20:.0f}" height="{bottom + 10}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    print(f'<rect {size} fill="white"/>')
    print(f'<text x="{LEFT}" y="16">Speed-up over stock oneDNN. A black tick is the target.</text>')
    for ratio in (0.5, 1, 2, 4, 8, 16, 32):
        print(f'<path d="M{x_of(ratio):.0f} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        print(f'<text x="{x_of(ratio):.0f}" y="{TOP - 8}" text-anchor="middle">{ratio}x</text>')
    for index, row in enumerate(rows):
        y, name = TOP + ROW * index, escape(f"{row['name']}, {row['mode']}")
        colour = "#3a8f5c" if row["ratio"] >= row.get("target", 0) else "#e0932f"
        print(f'<text x="{LEFT - 8}" y="{y + 10}" text-anchor="end">{name}</text>')
        bar = f"M{x_of(1):.0f} {y + 6}H{x_of(row['ratio']):.0f}"
        print(f'<path d="{bar}" stroke="{colour}" stroke-width="10"/>')
        if "target" in row:
            print(f'<path d="M{x_of(row["target"]):.0f} {y}v12" stroke="black" stroke-width="2"/>')
    print("</svg>")


if __name__ == "__main__":
    main()
