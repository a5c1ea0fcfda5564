"""Prints the seconds from a loaded program of torch.export to its first answer on Graft."""

import sys
import time

import torch

import graft

if __name__ == "__main__":
    program = torch.export.load(sys.argv[1])
    args, kwargs = program.example_inputs
    start = time.perf_counter()
    with torch.no_grad():
        graft.compile(program)(*args, **kwargs)
    print(time.perf_counter() - start, graft.statistics().region_calls)
