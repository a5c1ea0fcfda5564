"""count_instructions.py OBJDUMP LIBRARY: reads the inner loop of each microkernel for Arm.

It fails if one spills a vector, or if too few of its instructions multiply. Instructions that only
decode narrow weights are counted apart.
"""

import re
import subprocess
import sys
from dataclasses import dataclass

PRODUCTS = {"fmla", "fmls", "fmul", "sdot", "smmla", "bfdot", "bfmmla"}
DECODING = {"and", "ushr", "sshr", "scvtf", "shll", "shll2", "fcvtl", "fcvtl2"}

# The name, and the function that has the largest tile.
MICROKERNELS = {
    "f32": r"outer_strip<.*widened_t<float> >, 6l>",
    "f32, bf16 weights": r"outer_strip<.*widened_t<hwy::bfloat16_t> >, 6l>",
    "f32, f16 weights": r"outer_strip<.*widened_t<hwy::float16_t> >, 6l>",
    "f32, 8-bit weights": r"code_strip<8, 4l>",
    "f32, 4-bit weights": r"code_strip<4, 4l>",
    "f32, convolution": r"gathered_strip<6l>",
    "f32, weights in place": r"dot_columns<.*widened_t<float> >, 4l>",
    "int8 sdot": r"outer_strip<.*sdot_t.*, 6l>",
    "int8 smmla": r"outer_strip<.*smmla_t.*, 6l>",
    "bf16 bfdot": r"outer_strip<.*bfdot_t.*, 6l>",
    "bf16 bfdot, weights in place": r"dot_columns<.*bfdot_t.*, 4l>",
    "bf16 bfmmla": r"outer_strip<.*bfmmla_t.*, 6l>",
    "8-bit blocks sdot": r"block_strip<.*sdot_t.*whole_words_t<8> >, 6l>",
    "4-bit blocks sdot": r"block_strip<.*sdot_t.*split_words_t<4> >, 6l>",
    "4-bit blocks sdot, many rows": r"block_strip<.*presplit_t<.*sdot_t.*, 6l>",
}
LEAST_SHARE = 0.7

# A block of smmla is too short for a loop, so its count includes clearing, reordering and scaling
# the sums. The others serve narrow cases, in the tiles that they have on x86.
LEANER_MICROKERNELS = {
    "8-bit blocks smmla": r"block_strip<.*smmla_t.*whole_words_t<8> >, 6l>",
    "4-bit blocks smmla": r"block_strip<.*smmla_t.*split_words_t<4> >, 6l>",
    "f32, one row of nibbles": r"code_columns<4, 4l>",
    "f32, planar convolution": r"convolve_run<8l, 3l>",
    "f32, few outputs": r"window_tile<4l>",
    "f32, narrow groups": r"multiply_narrow_groups",
    "f32, tiny products": r"multiply_small",
}
LEAST_LEANER_SHARE = 0.45


@dataclass
class Instruction:
    address: int
    name: str
    operands: str

    def target(self):
        is_branch = re.fullmatch(r"b|b\.\w+|cbn?z|tbn?z", self.name)
        return int(re.search(r"(\w+) <", self.operands)[1], 16) if is_branch else None

    def is_spill(self):
        return re.match(r"ld|st", self.name) and re.match(r"[{qdv].*\[sp", self.operands)

    def decodes(self):
        return self.name in DECODING and self.operands.startswith("v")


def functions_in(listing):
    for text in re.split(r"\n\n(?=\w+ <)", listing)[1:]:
        lines = re.findall(r"^ *(\w+):\t(\S+)\t?(.*)", text, re.M)
        code = [Instruction(int(address, 16), name, rest) for address, name, rest in lines]
        yield text.partition("\n")[0], code


def straight_runs(code):
    """The stretches that are entered at the top alone, and left at the bottom alone."""
    targets = {each.target() for each in code}
    runs = [[]]
    for each in code:
        if each.address in targets:
            runs.append([])
        runs[-1].append(each)
        if each.target() is not None or each.name == "ret":
            runs.append([])
    return runs


def products_in(run):
    return sum(each.name in PRODUCTS for each in run)


def main():
    command = [sys.argv[1], "--disassemble", "--demangle", "--no-show-raw-insn", sys.argv[2]]
    functions = list(functions_in(subprocess.check_output(command, text=True)))
    print(f"{'':30} instructions  products  decoding  spills  share  decoding aside")
    has_failed = False
    for name, pattern in (MICROKERNELS | LEANER_MICROKERNELS).items():
        runs = [
            run
            for title, code in functions
            if re.search(pattern + r"\(", title)
            for run in straight_runs(code)
        ]
        # Of equal ones, the longest.
        loop = max(runs, key=lambda run: (products_in(run), len(run)))
        products = products_in(loop)
        decoding = sum(each.decodes() for each in loop)
        spills = sum(bool(each.is_spill()) for each in loop)
        share = products / (len(loop) - decoding)
        least = LEAST_SHARE if name in MICROKERNELS else LEAST_LEANER_SHARE
        is_good = spills == 0 and share >= least
        has_failed |= not is_good
        print(
            f"{name:30} {len(loop):12} {products:9} {decoding:9} {spills:7}",
            f"{products / len(loop):6.0%} {share:15.0%}",
            *([] if is_good else ["FAILED"]),
        )
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
