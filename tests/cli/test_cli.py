"""The graft command, as a user runs it. Arguments: the build folder."""

import json
import os
import pty
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(sys.argv.pop(1))
GRAFT = BUILD / "bin/graft"
UNKNOWN = -(2**63)


def tensor(number, shape, dtype="f32"):
    return {
        "id": number,
        "dtype": dtype,
        "shape": shape,
        "stride": [UNKNOWN],
        "layout_type": "strided",
        "property_type": "undef",
    }


def op(number, kind, inputs, outputs, name="", **attrs):
    attrs = {key: {"type": kind, "value": value} for key, (kind, value) in attrs.items()}
    return {
        "id": number,
        "name": name,
        "kind": kind,
        "inputs": inputs,
        "outputs": outputs,
        "attrs": attrs,
    }


def graft(*arguments, **settings):
    return subprocess.run(
        [GRAFT, *arguments], capture_output=True, text=True, env=os.environ | settings, check=False
    )


class Command(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def save(self, ops, name="graph.json"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"engine_kind": "cpu", "fpmath_mode": "strict", "graph": ops}))
        return path

    def mixed(self, rows=8, name="soft"):
        shape = [rows, 32] if rows else [UNKNOWN]
        x, y, z, soft = (tensor(number, shape) for number in (0, 2, 3, 4))
        return self.save(
            [
                op(0, "MatMul", [x, tensor(1, [32, 32]) | {"property_type": "constant"}], [y]),
                op(1, "Add", [y, tensor(5, [8, 32])], [z]),
                op(2, "SoftMax", [z], [soft], name, axis=("s64", 0)),
            ]
        )

    def expect(self, result, status, *patterns):
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        for pattern in patterns:
            self.assertRegex(result.stdout + result.stderr, pattern)

    def test_explain_gives_the_table_and_the_reasons(self):
        self.expect(
            graft("explain", self.mixed()),
            0,
            r"0 +graft +matmul +matmul +5->3 +4.0 KiB +[\d.]+ K?i?B +MatMul:0 Add:1",
            r"1 +stock .* SoftMax:2",
            r'SoftMax "soft" \(op 2\) is left to stock. Nearest pattern: rows.* last axis',
        )
        self.expect(graft("explain", self.mixed(), GRAFT_BACKENDS="graft"), 0, "is unsupported")

    def test_unknown_shapes_ask_for_the_option(self):
        file = self.mixed(rows=None)
        self.expect(graft("explain", file), 0, "tensor 0 has an unknown shape.*--shape")
        self.expect(graft("check", file), 2, "--shape 0=")
        self.expect(graft("check", "--shape", "0=8x32", file), 0, "1 ok")
        self.expect(graft("explain", file, "--shape", "0=8x31"), 2, "K is 31")
        self.expect(graft("explain", file, "--shape", "9=8"), 2, "no input 9")
        self.expect(graft("explain", file, "--shape", "0=8,32"), 2, "not like 0=1x128x768")

    def test_names_stay_text(self):
        file = self.mixed(name='a"];\\\n\x1b[2J\x9b&lt;')
        dot = graft("explain", "--dot", file).stdout
        self.assertIn(r'''"SoftMax\na\"];\\<U+000A><U+001B>[2J<U+009B>&amp;lt;"''', dot)
        self.assertEqual(dot.count("subgraph cluster_"), 2)
        self.assertNotRegex(graft("explain", file, GRAFT_VERBOSE="1").stdout, "[\x1b\x9b]")

    def test_check_searches_folders_and_falls_back_to_stock(self):
        self.mixed()
        stretch = {"mode": ("string", "nearest"), "scales": ("f32[]", [2])}
        self.save(
            [op(0, "Interpolate", [tensor(0, [1, 4, 8])], [tensor(1, [1, 8, 8])], **stretch)],
            "sub/b.json",
        )
        self.expect(
            graft("check", "-j2", self.folder),
            0,
            r"float64 reference\n  tensor 4: error",
            "b.json: ok against stock",
            "2 ok",
        )

    def test_check_fails_on_a_mismatch(self):
        # Without VNNI, stock's 8-bit products saturate.
        source, weights = tensor(2, [16, 256]), tensor(3, [256, 16])
        ops = [
            op(0, "Dequantize", [tensor(0, [16, 256], "u8")], [source], scales=("f32[]", [1])),
            op(1, "Dequantize", [tensor(1, [256, 16], "s8")], [weights], scales=("f32[]", [1])),
            op(2, "MatMul", [source, weights], [tensor(4, [16, 16])]),
        ]
        settings = {"GRAFT_BACKENDS": "stock", "ONEDNN_MAX_CPU_ISA": "AVX2"}
        self.expect(graft("check", self.save(ops), **settings), 1, "MISMATCH", "tensor 4: error")
        self.expect(graft("check", self.save(ops)), 0)

    def test_broken_and_oversized_files_get_a_message(self):
        broken = self.save([op(7, "ReLU", [tensor(0, [4], "f33")], [tensor(1, [4])], "act")])
        for command in ("explain", "check", "bench"):
            self.expect(
                graft(command, broken), 2, r'graph.json: .*ReLU "act" \(op 7\): inputs\[0\]: dtype'
            )
            self.expect(graft(command, self.folder / "none.json"), 2, "none.json.*cannot open")
        self.expect(graft("explain", "/dev/zero"), 2, "larger than 128 MiB")
        self.expect(graft("explain", self.save([])), 2, "no ops")
        huge = self.save([op(0, "ReLU", [tensor(0, [2**40, 2**40])], [tensor(1, [UNKNOWN])])])
        self.expect(graft("check", huge), 2, "limit of 8 GiB")
        self.expect(graft("explain", huge), 2, "too large")

    def test_bench_writes_json_by_graph_and_partition(self):
        result = graft("bench", self.mixed(), "--json", "--rounds=1", "--seconds=0.01")
        self.expect(result, 0)
        self.assertEqual(result.stderr, "")
        (row,) = json.loads(result.stdout)["graphs"]
        self.assertTrue(row["is_accurate"])
        self.assertEqual([part["ops"] for part in row["partitions"]], [[0, 1], [2]])
        for entry in (row, *row["partitions"]):
            self.assertAlmostEqual(entry["ratio"], entry["stock_ms"] / entry["graft_ms"])

    def test_bench_shows_progress_on_a_terminal(self):
        ours, theirs = pty.openpty()
        command = [BUILD / "bin/graft_bench", "tiny/relu", "--rounds=1", "--seconds=0.01"]
        table = subprocess.check_output(command, stderr=theirs, text=True)
        self.assertIn(b"[1/1] round 1 of 1 tiny/relu", os.read(ours, 4096))
        self.assertRegex(table, r"tiny/relu +strict")
        os.close(ours)
        os.close(theirs)

    def test_exec_counts_partitions_and_passes_everything_through(self):
        self.expect(
            graft("exec", "--", BUILD / "bin/example_mixed_backends"), 0, "took 1 of 2 partitions"
        )
        result = graft("exec", "--", "sh", "-c", 'echo "$@"; exit 7', "sh", "[a,b]", "--help", "--")
        self.expect(result, 7, "never partitioned a graph through .* shared libdnnl")
        self.assertEqual(result.stdout, "[a,b] --help --\n")
        self.expect(graft("exec", "--", self.folder / "none"), 127, "cannot run")

    def test_info_follows_the_settings(self):
        settings = {"OMP_NUM_THREADS": "3", "ONEDNN_GRAPH_CONSTANT_TENSOR_CACHE_CAPACITY": "cpu:64"}
        self.expect(graft("info", **settings), 0, r"oneDNN +3\.", "OpenMP, 3 threads", "on, 64 MiB")

    def test_onednns_limit_on_the_instruction_set_binds_graft_too(self):
        self.expect(graft("info", ONEDNN_MAX_CPU_ISA="SSE41"), 0, "SIMD target +SSE2")
        self.expect(graft("info", ONEDNN_MAX_CPU_ISA="AVX2"), 0, "SIMD target +(AVX2|SSE2)")

    def test_an_unusable_libdnnl_gets_a_message(self):
        for minor, message in (("4", r"3\.4\.0 .* is too old"), ("13", "has no Graph API")):
            settings = {"LD_PRELOAD": str(BUILD / "tests/libdnnl.so.3"), "FAKE_MINOR": minor}
            result = subprocess.run(
                BUILD / "bin/on_unusable_libdnnl",
                env=settings,
                capture_output=True,
                text=True,
                check=False,
            )
            self.expect(result, 0, message)


if __name__ == "__main__":
    unittest.main()
