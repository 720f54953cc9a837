"""Checks the AMD machine code in a program: python tools/inspect_amd.py build/terrace [TARGET...]

Each kernel must have its chip's instructions and no other chip's, use no scratch memory, declare no LDS beyond what
its launch asks for, and keep to its register budget. Every TARGET must be present.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DECODE = r"DecodeProduct|DecodeGated|HyperDown|HyperUp|ExpertsUp|ExpertsDown"
PROMPT = r"InParts"
TILED = r"(Attend|Flash<128>|ScoreTiles|DeltaPrepare|DeltaScan)( ?>)?"

# VGPRs, for waves of 64 and of 32. The first pattern that matches a kernel's name counts.
REGISTER_BUDGETS = {
    r"Geometry<16>": (144, 144),
    r"Geometry<64>": (256, 256),
    r"Attend": (256, 256),
    r"ScoreTiles|Flash|DeltaScan": (192, 192),
    r"": (128, 128),
}

DOT = {DECODE: ["v_dot4", "v_perm_b32"], PROMPT: ["v_dot4", "v_dot2", "v_perm_b32"], f"{TILED}$": ["v_dot2"]}
WMMA = {
    PROMPT: ["v_wmma_i32_16x16x16_iu8", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"],
    f"{TILED}/matrix": ["v_wmma_f32_16x16x16_f16"],
}
PORTABLE = {f"{DECODE}|{PROMPT}": ["v_perm_b32"]}

WITH_MATRIX_UNITS = {"gfx1100", "gfx1101", "gfx1102", "gfx1151", "gfx1200", "gfx1201"}
WITH_DOT = {"gfx906", "gfx1030", *WITH_MATRIX_UNITS}


@dataclass
class Kernel:
    name: str
    instructions: set[str]
    fields: dict[str, int]

    def has(self, prefix: str) -> bool:
        return any(instruction.startswith(prefix) for instruction in self.instructions)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def read_kernels(code: Path, llvm: str) -> Iterator[Kernel]:
    listing = output_of(f"llvm-objdump{llvm}", "-d", code)
    bodies = dict(re.findall(r"^[0-9a-f]+ <(\S+)>:\n((?:\t.*\n)*)", listing, re.MULTILINE))
    for entry in output_of(f"llvm-readelf{llvm}", "--notes", code).split("\n  - .")[1:]:
        [symbol] = re.findall(r"^    \.name: +(\S+)", entry, re.MULTILINE)
        [(task, matrix)] = re.findall(r"entry<(.*), (true|false)>\(", output_of("c++filt", symbol))
        yield Kernel(
            task.replace("terrace::gpu::kernels::", "").strip() + ("/matrix" if matrix == "true" else ""),
            set(re.findall(r"^\t(\w+)", bodies[symbol], re.MULTILINE)),
            {key: int(value) for key, value in re.findall(r"^    \.(\w+): +(\d+)$", entry, re.MULTILINE)},
        )


def faults(target: str, kernels: list[Kernel]) -> Iterator[str]:
    tables = [DOT if target in WITH_DOT else PORTABLE, WMMA if target in WITH_MATRIX_UNITS else {}]
    for pattern, instructions in (row for table in tables for row in table.items()):
        matching = [kernel for kernel in kernels if re.search(pattern, kernel.name)]
        if not matching:
            yield f"no kernel matches {pattern}"
        yield from (f"{k.name} lacks {wanted}" for k in matching for wanted in instructions if not k.has(wanted))

    for kernel in kernels:
        name, fields = kernel.name, kernel.fields
        if kernel.has("v_wmma") and not (target in WITH_MATRIX_UNITS and re.search("|".join(WMMA), name)):
            yield f"{name} uses matrix units"
        if fields["private_segment_fixed_size"] > 0:
            yield f"{name} uses {fields['private_segment_fixed_size']} bytes of scratch memory"
        if fields["group_segment_fixed_size"] > 0:
            yield f"{name} has {fields['group_segment_fixed_size']} bytes of LDS that its launch does not count"
        if fields["wavefront_size"] != (64 if target.startswith(("gfx8", "gfx9")) else 32):
            yield f"{name} has waves of {fields['wavefront_size']}"
        budgets = next(budgets for pattern, budgets in REGISTER_BUDGETS.items() if re.search(pattern, name))
        budget = budgets[0 if fields["wavefront_size"] == 64 else 1]
        if fields["vgpr_count"] > budget:
            yield f"{name} uses {fields['vgpr_count']} VGPRs, and its budget is {budget}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--llvm", default="", metavar="SUFFIX", help="of LLVM's tools, as in --llvm=-22")
    parser.add_argument("--list", action="store_true", help="print each kernel's VGPRs")
    arguments = parser.parse_args()

    by_target: dict[str, list[Kernel]] = {target: [] for target in arguments.targets}
    with tempfile.TemporaryDirectory() as folder:
        # The code objects are written beside the program.
        program = Path(folder, "program")
        program.symlink_to(arguments.program.resolve())
        output_of(f"llvm-objdump{arguments.llvm}", "--offloading", program)
        for code in sorted(Path(folder).glob("*gfx*")):
            [target] = re.findall(r"gfx[0-9a-f]+", code.name)
            by_target.setdefault(target, []).extend(read_kernels(code, arguments.llvm))
    if not by_target:
        sys.exit(f"{arguments.program} has no code for AMD chips")

    found = []
    for target, kernels in by_target.items():
        print(f"{target}: {len(kernels)} kernels")
        for kernel in kernels if arguments.list else []:
            print(f"  {kernel.fields['vgpr_count']:3} {kernel.name}")
        found += [f"{target}: {fault}" for fault in faults(target, kernels)]
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main()
