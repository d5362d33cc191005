"""Counts the instructions in a kernel's main loop, from the listings that Mesa's compilers print.

All kinds count: arithmetic, loads, waits, branches and padding, and both sides of a condition.
"""

import re
from dataclasses import dataclass

_START = re.compile(r"^(?:MESA: info: )?(?:Native code for|disasm:).*$", re.MULTILINE)
_END = re.compile(r"^(?:MESA: info: )?(?:NIR |; CL|Compute Shader|Inputs|pumice: )", re.MULTILINE)
_LABEL = re.compile(r"(\w+):$")
_JUMP = re.compile(r"(?:branch\w* |while .* |#)((?:BB|L|l)\d+)\b")
# The multiply-adds that an instruction does for each lane, or for all lanes together.
_EACH_LANE = {
    r"v_(dual_)?(fmac?|mac|mad|fma_mix)_f32|\bmad \(.*:f|mad\.f32": 1,
    r"v_(dual_)?dot2": 2,
    r"v_dot4|dp4a": 4,
}
_ALL_LANES = {r"v_wmma": 16 * 16 * 16, r"dpas": 8 * 16 * 16}


@dataclass(frozen=True)
class _Instruction:
    count: float  # for each lane
    multiply_adds: float  # likewise
    target: str | None


def _instruction(text, lanes, widest):
    """One that stands for several, by repeating or by dual issue, counts as those."""
    repeats = 1 + sum(int(n) for n in re.findall(r"\(rpt(\d)\)", text))
    nops = sum(int(n) for n in re.findall(r"\(nop(\d)\)", text))
    share = widest / lanes  # of the lanes that one instruction reaches
    multiply_adds = sum(len(re.findall(op, text)) * n * share for op, n in _EACH_LANE.items())
    multiply_adds += sum(n / lanes for op, n in _ALL_LANES.items() if re.search(op, text))
    jump = _JUMP.search(text)
    count = (repeats + nops + text.count("::")) * share
    return _Instruction(count, multiply_adds * repeats, jump and jump[1])


def _parse(listing):
    """The instructions, and the range of them that each loop has."""
    lanes = widest = 32 if "exec_lo" in listing or "vcc_lo" in listing else 64
    if simd := re.search(r"^SIMD(\d+) shader", listing, re.MULTILINE):
        lanes = int(simd[1])
        widest = max(map(int, re.findall(r"\b(?:mad|add|mul) \((\d+)", listing)), default=lanes)
    code, places, loops = [], {}, set()
    for line in listing.splitlines():
        text = line.removeprefix("MESA: info: ").partition(";")[0].strip()
        if label := _LABEL.match(text):
            places[label[1]] = len(code)
        elif text and not text.startswith(("SIMD", "@")):
            code.append(_instruction(text, lanes, widest))
            if code[-1].target in places:
                loops.add(range(places[code[-1].target], len(code)))
    return code, loops


def instructions_per_multiply_add(dump, multiply_adds, matmuls):
    """Of the shader in `dump` that has most multiply-adds in a loop.

    A thread does `multiply_adds` in a round of the main loop, in so many equal `matmuls`. That
    tells the rounds of the loops within it.
    """
    shaders = [_parse(_END.split(part)[0]) for part in _START.split(dump)[1:]]

    def work(code, span):
        return sum(code[i].multiply_adds for i in span)

    code, loops, main = max(
        ((code, loops, loop) for code, loops in shaders for loop in loops),
        key=lambda found: (work(found[0], found[2]), len(found[2])),
    )
    inner = {}
    for loop in sorted(loops - {main}, key=len):
        if loop[0] in main and loop[-1] in main and work(code, loop) >= 16:
            overlapping = [other for other in inner if other[0] in loop or other[-1] in loop]
            if not overlapping:
                inner[loop] = work(code, loop)
    total = sum(code[i].count for i in main)
    for loop, each_round in inner.items():
        rounds = round(multiply_adds / max(matmuls, len(inner)) / each_round)
        total += max(rounds - 1, 0) * sum(code[i].count for i in loop)
    return total / multiply_adds


def of_main_kernel(dump):
    """`dump` ends with what `pumice inspect` shows of one matmul or one attention."""
    if found := re.search(r"matmul \S+[^,]*, \w+ (\d+)x(\d+)x(\d+) t(\d+).* stages (\d)", dump):
        m, n, k, threads, stages = map(int, found.groups())
        return instructions_per_multiply_add(dump, m * n * k * stages / threads, 1)
    found = re.search(r"attention \d+ of \d+x\d+x(\d+), \w+ (\d+)x(\d+) t(\d+)", dump)
    head, rows, keys, threads = map(int, found.groups())
    return instructions_per_multiply_add(dump, 2 * rows * keys * head / threads, 2)
