"""Prints the instructions in each convolution kernel's main loop, and how many blocks a GPU holds.

It compiles the kernels and reads their machine code, so it needs no GPU. It needs nvcc, and the
packages nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "scripts"))
import build_native

# A multiprocessor's shared memory in KiB, from CUDA's table of compute capabilities.
SHARED_KIB = {"7.5": 64, "8.0": 164, "8.6": 100, "8.9": 100, "9.0": 228, "10.0": 228, "12.0": 100}
BLOCK_THREADS, REGISTERS = 128, 65536
ELEMENTS = {"NS_4HalfE": "float16", "NS_8BFloat16E": "bfloat16", "f": "float32", "d": "float64"}
# A mangled name has Variant<element, uses tensor cores, Tile<rows, columns>>.
_NAME = r"(ImplicitGemm|WeightGradient)\S*?VariantI(\w+?)Lb([01])E\S*?TileILi(\d+)ELi(\d+)E"


class Kernel(NamedTuple):
    name: str  # such as "float16 forward, 64 x 64"
    code: str
    resources: dict[str, int]

    def main_loop(self) -> list[str]:
        """The instructions of the shortest loop that has an MMA, if there is one."""
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", self.code)
        place = {int(address, 16): at for at, (address, _) in enumerate(lines)}
        jumps = (re.search(r"\bBRA\b.*0x([0-9a-f]+)", text) for _, text in lines)
        spans = (lines[place[int(to[1], 16)] : at + 1] for at, to in enumerate(jumps) if to)
        loops = ([text for _, text in span] for span in spans)
        return min(filter(count_mmas, loops), key=len, default=[])

    def resident_blocks(self, architecture: str) -> int:
        shared = self.resources["SHARED"]
        if 8 <= float(architecture) < 9:  # later ones list the driver's 1 KiB as the kernel's
            shared += 1024
        by_memory = SHARED_KIB[architecture] * 1024 // (shared + -shared % 128)
        registers = self.resources["REG"] + -self.resources["REG"] % 8
        return min(by_memory, REGISTERS // (registers * BLOCK_THREADS))


def count_mmas(instructions: list[str]) -> int:
    return sum("HMMA" in each for each in instructions)


def _program(name: str) -> Path:
    files = importlib.metadata.files(f"nvidia-cuda-{name}") or ()
    return next(Path(str(each.locate())) for each in files if each.match(f"bin/{name}"))


def _dump(built: Path, flag: str) -> dict[str, str]:
    """cuobjdump's text for each function."""
    variables = {**os.environ, "NVDISASM_PATH": str(_program("nvdisasm").parent)}
    said = subprocess.check_output([_program("cuobjdump"), flag, built], env=variables, text=True)
    parts = re.split(r"Function (?:: )?(\w+)", said)
    return dict(zip(parts[1::2], parts[2::2]))


def compile_kernels(architecture: str) -> list[Kernel]:
    nvcc = build_native.find_nvcc() or sys.exit("error: nvcc was not found; set CUDA_HOME")
    command, _ = build_native.cuda_command(nvcc, architectures=architecture)
    jobs = [(command, source) for source in sorted(build_native.CSRC.glob("convolution/*.cu"))]
    build_native.compile_and_link(jobs, [], None)
    kernels = []
    for built in map(build_native.object_of, jobs):
        usage = _dump(built, "-res-usage")
        for function, code in _dump(built, "-sass").items():
            for kind, element, tensor_cores, rows, columns in re.findall(_NAME, function):
                dtype = "TF32" if (element, tensor_cores) == ("f", "1") else ELEMENTS[element]
                product = "forward" if kind == "ImplicitGemm" else "weight gradient"
                used = {x: int(n) for x, n in re.findall(r"([A-Z]+):(\d+)", usage[function])}
                kernels.append(Kernel(f"{dtype} {product}, {rows} x {columns}", code, used))
    return sorted(kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", choices=SHARED_KIB, default="9.0", help="whose loops to count")
    parser.add_argument(
        "--blocks", nargs="*", choices=SHARED_KIB, default=["7.5", "8.0", "8.9", "9.0", "12.0"]
    )
    args = parser.parse_args()
    built = {each: compile_kernels(each) for each in dict.fromkeys([args.loops, *args.blocks])}
    head = ["Kernel", f"Instructions a step, {args.loops}", "MMAs", "For each MMA"]
    rows = [[*head, *(f"Blocks, {each}" for each in args.blocks)]]
    rows.append(["---"] * len(rows[0]))
    for at, kernel in enumerate(built[args.loops]):
        loop = kernel.main_loop()
        counts = [len(loop), count_mmas(loop), f"{len(loop) / (count_mmas(loop) or 1):.1f}"]
        blocks = (built[each][at].resident_blocks(each) for each in args.blocks)
        rows.append([kernel.name, *(str(x) if loop else "" for x in counts), *map(str, blocks)])
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
