"""The graft command, as a user runs it. Arguments: the build folder."""

import json
import os
import platform
import pty
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

BUILD = Path(sys.argv.pop(1))
GRAFT = BUILD / "bin/graft"
CHART = Path(__file__).parents[2] / "bench/chart.py"
UNKNOWN = -(2**63)
only_on_x86 = unittest.skipUnless(platform.machine() == "x86_64", "it names instructions of x86")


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

    def save(self, ops, name="graph.json", fpmath="strict"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"engine_kind": "cpu", "fpmath_mode": fpmath, "graph": ops}))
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

    def product(self, name, source="f32", weights="f32", fpmath="strict"):
        """A small MatMul, with a Dequantize before each operand of an integer type."""
        ops, operands = [], []
        for number, dtype in enumerate((source, weights)):
            operands.append(tensor(number, [16, 16], dtype))
            if dtype[0] in "su":
                codes, values = operands.pop(), tensor(number + 2, [16, 16])
                ops.append(op(number, "Dequantize", [codes], [values], scales=("f32[]", [0.01])))
                operands.append(values)
        ops.append(op(2, "MatMul", operands, [tensor(4, [16, 16], operands[0]["dtype"])]))
        return self.save(ops, f"{name}.json", fpmath)

    def bench(self, *arguments, **settings):
        return graft("bench", "--rounds=1", "--seconds=0.001", *arguments, **settings)

    def bench_rows(self, *arguments):
        result = self.bench("--json", *arguments)
        self.expect(result, 0)
        return {row["name"]: row for row in json.loads(result.stdout)["graphs"]}

    def set_targets(self, *rows):
        lines = ["headings", *("\t".join(row.split()) for row in rows), ""]
        (self.folder / "targets.tsv").write_text("\r\n".join(lines))
        return f"--workloads={self.folder}"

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
        self.expect(graft("explain", self.mixed(), GRAFT_BACKENDS="graft"), 0, "takes 3 of 3 ops")
        sources = [tensor(0, [4, 8]), tensor(1, [4, 8])]
        backward = self.save([op(0, "ReLUBackward", sources, [tensor(2, [4, 8])])])
        self.expect(graft("explain", backward, GRAFT_BACKENDS="graft"), 0, "is unsupported")

    def test_explain_predicts_for_other_core_counts(self):
        for model in ("bert_base", "resnet50", "w4_decoder_step"):
            result = graft("explain", "--cores", "64", BUILD / f"workloads/models/{model}.json")
            self.expect(
                result, 0, "prediction for 64 cores", r"\n0 +(matmul|convolution) +\d+ +[56]\d "
            )
            efficiency = int(result.stdout.rsplit("on 64 cores: ")[-1].split("%")[0])
            self.assertTrue(70 <= efficiency < 100, f"{model}: {efficiency}%")
        self.expect(graft("explain", "--cores=1", self.mixed()), 0, "in 1 of 2 partitions")
        self.expect(graft("explain", "--cores=0", self.mixed()), 2, "not in range")

    def test_extra_ops_are_read_explained_and_checked(self):
        table, rows = tensor(0, [9, 8]), tensor(2, [3, 8])
        sides = {"pads_begin": ("s64[]", [0, 1]), "pads_end": ("s64[]", [1, 0])}
        gather = op(0, "Gather", [table, tensor(1, [3], "s64")], [rows])
        pad = op(1, "Pad", [rows], [tensor(3, [4, 9])], value=("f32", 2.5), **sides)
        file = self.save([gather, pad])
        self.expect(graft("explain", file), 0, "Graft takes 2 of 2 ops")
        self.expect(graft("check", file), 0, "1 ok")
        self.expect(self.bench("--largest", file), 0, "Gather")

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
        # The reference has no backward ops.
        sources = [tensor(0, [4, 8]), tensor(1, [4, 8])]
        self.save([op(0, "ReLUBackward", sources, [tensor(2, [4, 8])])], "sub/b.json")
        self.expect(
            graft("check", "-j2", self.folder),
            0,
            r"float64 reference\n  tensor 4: error",
            "b.json: ok against stock",
            "2 ok",
        )

    def test_the_command_without_onednn_checks_and_informs(self):
        def core(*arguments):
            command = [BUILD / "bin/graft_core_cli", *arguments]
            return subprocess.run(command, capture_output=True, text=True, check=False)

        self.expect(core("check", BUILD / "workloads/small"), 0, "9 ok, 0 mismatched")
        self.expect(core("info"), 0, "without oneDNN", "f32 FMA", "bandwidth")
        sources = [tensor(0, [4, 8]), tensor(1, [4, 8])]
        backward = self.save([op(0, "ReLUBackward", sources, [tensor(2, [4, 8])])])
        self.expect(core("check", backward), 2, "skipped: the core leaves its ReLUBackward")
        self.expect(core("check", self.mixed(rows=0), "--shape", "0=8x31"), 2, "K is 31")

    @only_on_x86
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

    def test_bench_chooses_the_limit_from_types_and_mode(self):
        self.product("plain")
        self.product("half", "bf16", "bf16")
        self.product("relaxed", fpmath="bf16")
        self.product("integers", "u8", "s8")
        self.product("compressed", "f32", "s8")
        self.product("rounded", "f32", "s8", "any")
        limits = {name: row["limit"] for name, row in self.bench_rows(self.folder).items()}
        expected = {
            "plain": "FMA peak",
            "half": "bf16 peak",
            "relaxed": "bf16 peak",
            "integers": "int8 peak",
            "compressed": "FMA peak",
            "rounded": "int8 peak",
        }
        self.assertEqual(limits, expected)

    def test_bench_says_when_no_limit_applies(self):
        self.save([op(0, "ReLU", [tensor(0, [64])], [tensor(1, [64])])], "cached.json")
        ones, zeros = ("s64[]", [1, 1]), ("s64[]", [0, 0])
        window = {"strides": ones, "dilations": ones, "pads_begin": zeros, "pads_end": zeros}
        for size in (1, 3):
            inputs = [tensor(0, [1, 8, 8, 4]), tensor(1, [size, size, 4, 4])]
            result = tensor(2, [1, 9 - size, 9 - size, 4])
            self.save([op(0, "Convolution", inputs, [result], **window)], f"{size}.json", "any")
        rows = self.bench_rows(self.folder, "--no-stock")
        self.assertEqual(rows["1"]["limit"], "bf16 peak")
        self.assertIn("Winograd", rows["3"]["limit_note"])
        for key in ("limit", "share_of_limit", "stock_ms", "ratio"):
            self.assertIsNone(rows["3"][key])
            self.assertIsNone(rows["cached"][key])
        self.expect(self.bench(self.folder / "cached.json"), 0, "no limit applies")

    def test_bench_holds_rows_to_their_targets(self):
        for name in "abc":
            self.product(name)
        workloads = self.set_targets(
            "a strict int8 1 1e9", "b any - - - a", "", "c no-cache bandwidth 1e-12 1e-12 -"
        )
        result = self.bench(workloads, "--json")
        report = json.loads(result.stdout)
        self.assertEqual(set(report["limits"]), {"f32", "int8", "bandwidth"})
        self.assertEqual(report["peak_gflops"], report["limits"]["f32"])
        self.assertEqual(report["bandwidth_gb_per_s"], report["limits"]["bandwidth"])
        a, b, c = report["graphs"]
        self.assertEqual((a["limit"], a["missed"]), ("int8 peak", ["target", "share_target"]))
        at_peak_ms = 2 * 16**3 / report["limits"]["int8"] / 1e6
        self.assertAlmostEqual(a["share_of_limit"], at_peak_ms / a["graft_fastest_ms"])
        self.assertIsNone(b["limit"])
        self.assertAlmostEqual(
            b["faster_than"]["ratio"], b["faster_than"]["graft_ms"] / b["graft_ms"]
        )
        self.assertEqual((c["mode"], c["missed"]), ("no-cache", []))

        # The table measures only the limits that its rows need.
        table = r"1e\+09 missed +\d+% of int8 peak +100% missed"
        self.expect(self.bench(workloads, "a"), 0, table, r"threads, \w+, int8 \d+ GOP/s\n")
        chart = subprocess.check_output([sys.executable, CHART], input=result.stdout, text=True)
        labels = [label.text for label in ElementTree.fromstring(chart)]
        self.assertLessEqual({"a, strict", "b, any", "c, no-cache"}, set(labels))

    def test_bench_reads_targets_with_a_baseline_for_stock(self):
        self.product("a")
        self.product("b", "bf16", "bf16")
        workloads = self.set_targets("b strict a 1e9", "a strict absent 2")
        rows = self.bench_rows(workloads)
        self.assertEqual((rows["b"]["limit"], rows["b"]["target"]), ("bf16 peak", 1e9))
        self.assertEqual(rows["b"]["missed"], ["target"])
        self.assertEqual((rows["a"]["ratio"], rows["a"]["missed"]), (None, []))
        self.expect(self.bench(workloads, "a"), 0, "stock cannot run it: .*absent.json")

    def test_bench_names_the_broken_line_of_a_table(self):
        for row, cause in {
            "a strict f32": "needs a workload",
            "a fast f32 0.5 1": 'mode "fast"',
            "a strict f64 0.5 1": 'limit "f64"',
            "a strict f32 85% 1": '"85%" is neither',
            "a strict f32 85 1": "at most 1",
            "a strict - 0.5 1": "needs a limit",
        }.items():
            workloads = self.set_targets("a strict - - -", row)
            self.expect(self.bench(workloads), 2, f"targets.tsv, line 3: .*{cause}")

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

    def test_info_has_the_dot_products_and_the_limits(self):
        rates = ("f32: [1-9].* GFLOP/s", "int8: [1-9].* GOP/s", "bandwidth: .* GB/s")
        self.expect(graft("info"), 0, "dot products", r"f32 FMA \(6 x", "int8 ", *rates)

    @only_on_x86
    def test_onednns_limit_on_the_instruction_set_binds_graft_too(self):
        self.expect(graft("info", ONEDNN_MAX_CPU_ISA="SSE41"), 0, "SIMD target +SSE2")
        capped = graft("info", ONEDNN_MAX_CPU_ISA="AVX2")
        self.expect(capped, 0, "SIMD target +(AVX2|SSE2)")
        self.assertNotIn("VNNI", capped.stdout)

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
