#!/usr/bin/env python3
"""Checks that a model's logits are the same bytes wherever its parts lie, with nothing but Python's standard library.

    tools/check_placements.py -m model.gguf --device cuda:0

Each placement reads the same tokens as a prompt and by decode steps, and is compared with the plan's own choice.
Options that it does not know, such as --kv and --threads, go to every run.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PATHS = {"prompt": [], "decode": ["--step", "8"]}
KEPT_EXPERTS = 0.25
KEPT_TOKENS = 0.5


@dataclass(frozen=True)
class Placement:
    name: str
    options: tuple[str, ...] = ()
    prefill: int = 256
    cards: int = 1
    cache: bool = False
    disk: bool = False
    pages_in_ram: bool = False

    @property
    def needs_gpu(self) -> bool:
        return self.cache or self.pages_in_ram or self.cards > 1


PLACEMENTS = [
    Placement("longer steps", prefill=1000),
    Placement("cache", cache=True),
    Placement("cache, misses on the host", ("--pcie-frac", "0"), cache=True),
    Placement("cache, misses over the link", ("--pcie-frac", "1"), cache=True),
    Placement("cache, unpinned, with events", ("--policy", "pin=off,handoff=events"), cache=True),
    Placement("pages in RAM", pages_in_ram=True),
    Placement("two cards", cards=2),
    Placement("disk", disk=True),
    Placement("all together", cards=2, cache=True, disk=True, pages_in_ram=True),
]


class Runner:
    def __init__(self, terrace: str, device: str, options: list[str], tokens: list[int], folder: str) -> None:
        self.terrace, self.device, self.length = terrace, device, len(tokens)
        self.options = [*options, "-c", str(len(tokens))]
        self.on_gpu = not device.startswith("cpu")
        self.token_file = Path(folder, "tokens.txt")
        self.token_file.write_text(" ".join(map(str, tokens)))

    def plan(self, options: list[str]) -> Any:
        command = [self.terrace, "plan", "--json", "--draft", "off", "--cache-ram", "0", *options]
        result = subprocess.run(command, stdout=subprocess.PIPE)
        return json.loads(result.stdout) if result.returncode == 0 else sys.exit(result.returncode)

    def least_ram(self, options: list[str]) -> int:
        _, refusal = self.digest([*options, "--ram", "1M"])
        needed = re.search(r"needs (\d+) MiB of RAM", refusal)
        return int(needed[1]) << 20 if needed else sys.exit(refusal)

    def options_for(self, placement: Placement, path: str) -> list[str] | None:
        """None if the model cannot be placed so, which would leave nothing to compare."""
        if placement.needs_gpu and not self.on_gpu:
            return None
        options = [*self.options, *placement.options, "--prefill", str(placement.prefill)]
        options += ["--device", ",".join([self.device] * placement.cards)]
        options += ["--kv-resident", str(int(KEPT_TOKENS * self.length) if placement.pages_in_ram else 0)]
        plan = self.plan(options)
        kept_bytes = int(KEPT_EXPERTS * plan["expert_bytes"])
        cached = placement.cache or (placement.disk and self.on_gpu)
        if ((cached or placement.disk) and kept_bytes == 0) or (placement.pages_in_ram and plan["kv_resident"] == 0):
            return None
        if cached:
            # Cards of one size share a budget equally, whatever each needs.
            least_bytes = placement.cards * max(card["vram_least_bytes"] for card in plan["cards"])
            options += ["--vram", f"{(least_bytes + kept_bytes) >> 10}K"]
        options += PATHS[path]
        if placement.disk:
            options += ["--ram", f"{(self.least_ram(options) + kept_bytes) >> 10}K"]
        return options

    def digest(self, options: list[str]) -> tuple[str, str]:
        """The logits' hash, or nothing if the run failed, and its messages. Logits take a megabyte a token."""
        command = [self.terrace, "logits", "--tokens", str(self.token_file), "-o", "/dev/stdout", *options]
        digest = hashlib.sha256()
        with tempfile.TemporaryFile("w+") as log:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as run:
                while run.stdout and (piece := run.stdout.read(1 << 20)):
                    digest.update(piece)
            log.seek(0)
            return digest.hexdigest() if run.returncode == 0 else "", log.read()


def check(runner: Runner, placements: list[Placement], path: str) -> bool:
    expected, holds = None, True
    for placement in [Placement("as planned"), *placements]:
        began = time.monotonic()
        options = runner.options_for(placement, path)
        digest, warnings = runner.digest(options) if options else ("", "")
        if options is None or (digest and placement.disk and "from disk" not in warnings):
            verdict = "does not apply"
        elif not digest:
            verdict, holds = f"FAILED: {warnings.strip()}", False
        elif expected is None:
            verdict, expected = digest[:16], digest
        else:
            verdict = "same" if digest == expected else "DIFFERS"
            holds &= digest == expected
        print(f"{path:8}{placement.name:30}{time.monotonic() - began:5.0f} s  {verdict}", flush=True)
        if expected is None:
            break
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--terrace", default="build/terrace")
    parser.add_argument("--device", required=True, help="one GPU, or cpu")
    parser.add_argument("--count", type=int, default=2400, help="of tokens; Flash-Next selects among them past 2,051")
    parser.add_argument("--first", type=int, default=1000, help="the first token; the others count up from it")
    parser.add_argument("--only", default="", help="a regular expression for the names of the placements")
    parser.add_argument("--path", choices=PATHS, help="one of them, not both")
    arguments, options = parser.parse_known_args()

    placements = [placement for placement in PLACEMENTS if re.search(arguments.only, placement.name)]
    if not placements:
        parser.error(f"--only matches none of: {'; '.join(placement.name for placement in PLACEMENTS)}")
    tokens = list(range(arguments.first, arguments.first + arguments.count))
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(arguments.terrace, arguments.device, options, tokens, folder)
        verdicts = [check(runner, placements, path) for path in PATHS if arguments.path in (None, path)]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
