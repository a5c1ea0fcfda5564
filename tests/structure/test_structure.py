"""Holds the code and the docs to each other. The arguments are the build folder, nm and readelf."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1))
NM = sys.argv.pop(1)
READELF = sys.argv.pop(1)


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def documented_includes():
    """For each folder in the architecture's table, the others that it names in the last column."""
    rows = re.findall(
        r"^\| `([\w/]+)/` \|.*\|(.*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M
    )
    return {folder: set(re.findall(r"[\w/]+", names)) for folder, names in rows}


def folder_of(path, folders):
    path = re.sub("^graft/", "include/graft/", path)
    return max((each for each in folders if path.startswith(each + "/")), key=len, default=None)


class Structure(unittest.TestCase):
    maxDiff = None

    def test_the_table_of_includes_is_exact(self):
        documented = documented_includes()
        actual = {folder: set() for folder in documented}
        for top in ROOT.iterdir():
            if top.name.startswith(".") or top.name in ("build", "tests", "examples"):
                continue
            for file in top.rglob("*"):
                if file.suffix not in (".cpp", ".hpp", ".h"):
                    continue
                own = folder_of(str(file.relative_to(ROOT)), documented)
                self.assertIsNotNone(own, f"the table lacks the folder of {file}")
                included = re.findall(r'^#include "(.+)"', file.read_text(), re.M)
                actual[own] |= {folder_of(path, documented) for path in included} - {own}
        self.assertEqual(actual, documented)

    def test_the_core_calls_nothing_of_onednn_or_of_a_threading_runtime(self):
        for library in ("libgraft_core.a", "libgraft_graph.a"):
            undefined = output_of(NM, "--undefined-only", "--just-symbols", BUILD / library)
            self.assertIn("__cxa_throw", undefined)
            self.assertNotRegex(undefined, r"(?m)^(dnnl_|omp_|GOMP_|_ZN3tbb)")
        needed = output_of(READELF, "--dynamic", BUILD / "bin/graft_core_tests")
        self.assertIn("libstdc++", needed)
        self.assertNotRegex(needed, "libdnnl|libtbb|libgraft")

    def test_instructions_of_one_architecture_stay_in_its_folder(self):
        marks = (
            r"HWY_(AVX|SSE|NEON)|\b_mm\d*_|__builtin_cpu|__x86_64__|__aarch64__|\bv[a-z]+q_[fsu]\d"
        )
        files = (file for name in documented_includes() for file in (ROOT / name).rglob("*pp"))
        marked = {
            str(file.relative_to(ROOT))
            for file in files
            if file.parent.name not in ("arm", "x86") and re.search(marks, file.read_text())
        }
        # These two say which of Highway's targets a machine has.
        self.assertEqual(marked, {"backend/stock/cpu.cpp", "packaging/x86_targets.cpp"})

    def test_the_list_of_ops_is_the_op_table(self):
        table = output_of(BUILD / "bin/graft", "ops")
        self.assertIn("| `Gather` (extra) | src, indices |", table)
        page = (ROOT / "docs/ops.md").read_text()
        self.assertTrue(
            page.endswith("\n\n" + table), "./dev lint --fix brings docs/ops.md up to date"
        )


if __name__ == "__main__":
    unittest.main()
