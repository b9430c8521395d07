"""Rewrite onnx2c/codegen/size/table.json, from which `flash_bytes` is estimated.

    python scripts/fit_code_sizes.py FOLDER...

Each folder holds the output of `onnx2c compile`. Give a few dozen varied models for each CPU that the table lists. It
builds them with the compilers of `onnx2c verify`, fits the bytes of each thing that the census counts to the sizes of
the functions, and chooses the least margin with which no model is underestimated. It needs SciPy.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import lsq_linear

from onnx2c.codegen.size import TABLE, kind_of, library_bytes
from onnx2c.codegen.size.census import census
from onnx2c.target.cpu import parse_cpu
from onnx2c.verify import qemu

C_TYPES = {"int": "int", "int64": "long long", "float": "float", "double": "double"}
MATH = "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh ceil floor rint erf exp expm1 log log1p sqrt"
LEAST_MARGIN = 1.18  # for models unlike any that were measured


def probes():
    """A statement for each thing that may be a call of the library. Its variables are volatile."""
    for rank in C_TYPES:
        a = f"{rank}_"
        yield f"{rank}_add", f"{a} = {a} + {a} - {a}"
        yield f"{rank}_multiply", f"{a} = {a} * {a}"
        yield f"{rank}_compare", f"int_ = ({a} < {a}) + ({a} <= {a}) + ({a} > {a}) + ({a} == {a}) + ({a} != {a})"
        yield f"{rank}_divide", f"{a} = {a} / {a}" + f" % {a} / (unsigned {C_TYPES[rank]}){a}" * ("int" in rank)
        for other in C_TYPES:
            if other != rank and ("int" not in rank or "int" not in other):
                unsigned = f"; {other}_ = (unsigned {C_TYPES[rank if 'int' in rank else other]}){a}"
                yield f"{rank}_to_{other}", f"{other}_ = {a}" + unsigned * ("int" in rank + other)
    yield "int64_shift", "int64_ = (unsigned long long)(int64_ << int_ >> int_) >> int_"
    for suffix, a in (("f", "float_"), ("", "double_")):
        yield from ((name + suffix, f"{a} = {name}{suffix}({a})") for name in MATH.split())
        yield from (
            (name + suffix, f"{a} = {name}{suffix}({a}, {a})") for name in ("pow", "fmod", "atan2", "fmax", "fmin")
        )
        yield f"fma{suffix}", f"{a} = fma{suffix}({a}, {a}, {a})"
    yield from ((name, f"int_ = !{name}(text, text + 1, int_)") for name in ("memcpy", "memmove", "memcmp", "strncmp"))
    yield "memset", "memset(text, 0, int_)"
    yield "strcmp", "int_ = strcmp(text, text + 1)"
    yield "strlen", "int_ = strlen(text)"


def link(cpu, source, roots, folder):
    """The sections of the file that stay, by name, and those of the libraries."""
    tools, link_map = qemu.board_for(cpu).tools, folder / "link.map"
    command = [tools.gcc, tools.library, *qemu.cpu_flags(cpu), "-O2", "-ffunction-sections", "-fdata-sections", source]
    command += ["-nostartfiles", f"-Wl,--gc-sections,-Map={link_map},--defsym=__flash_size=0x4000000,-e,{roots[0]}"]
    command += [*(f"-Wl,-u,{root}" for root in roots), "-lm", "-o", folder / "out"]
    subprocess.run(command, check=True, capture_output=True)
    placed = link_map.read_text().partition("Linker script and memory map")[2]
    pattern = r"^ (\.(?:text|s?rodata|s?data|ARM\.ex)\S*)\s+0x\w+\s+(0x\w+) (\S+)$"
    own, libraries = Counter(), Counter()
    for section, size, file in re.findall(pattern, placed, re.MULTILINE):
        if ".a(" in file:
            libraries[file, section] += -(-int(size, 16) // 4) * 4
        else:
            own[section] += int(size, 16)
    return own, libraries


def measure_library(cpu, folder):
    variables = "".join(f"volatile {c_type} {rank}_;" for rank, c_type in C_TYPES.items())
    users, sizes, source = defaultdict(list), {}, folder / "probe.c"
    for thing, statement in probes():
        head = f"#include <math.h>\n#include <string.h>\n{variables} char *volatile text;"
        source.write_text(f"{head}\nvoid probe(void) {{ {statement}; }}\n")
        for part, size in link(cpu, source, ["probe"], folder)[1].items():
            users[part].append(thing)
            sizes[part] = size
    groups = Counter()
    for part, things in users.items():
        groups[" ".join(things)] += sizes[part]
    return sorted([size, things] for things, size in groups.items() if size)


def measure_model(cpu, generated, folder):
    """For each function its census and its bytes, and then the bytes of all but the weights."""
    (source,) = generated.glob("*.c")
    counts = census(source.read_text())
    roots = re.findall(r"^\w+ (\w+)\(.*\);$", source.with_suffix(".h").read_text(), re.MULTILINE)
    own, libraries = link(cpu, source, roots, folder)
    sizes = Counter()
    for section, size in own.items():
        if section.startswith(".text."):
            sizes[section.split(".")[2]] += size
    constants = set(re.findall(r"^static const \w+ (\w+)\[", source.read_text(), re.MULTILINE))
    code = sum(-(-size // 4) * 4 for section, size in own.items() if section.rpartition(".")[2] not in constants)
    rows = [(counts[name], sizes[name]) for name in counts.keys() & sizes.keys()]
    return rows, sum(counts.values(), Counter()), code + libraries.total()


def fit(rows):
    """Least squares, with each error divided by the root of the function's size. No thing is free."""
    seen = Counter(thing for counts, _ in rows for thing in counts)
    things = sorted(thing for thing in seen if "_" in thing or thing not in dict(probes()))
    things = [thing for thing in things if "_to_" not in thing]
    matrix = np.array([[counts[thing] for thing in things] for counts, _ in rows], float)
    sizes = np.array([size for _, size in rows], float)
    weights = 1 / np.sqrt(sizes + 50)
    found = lsq_linear(matrix * weights[:, None], sizes * weights, bounds=(0.5, 48)).x
    return {thing: round(value, 1) for thing, value in zip(things, found, strict=True)}


def main(folders):
    table, by_kind = json.loads(TABLE.read_text()), defaultdict(list)
    for generated in map(Path, folders):
        (manifest,) = generated.glob("*.json")
        cpu = parse_cpu(json.loads(manifest.read_text())["cpu"])
        by_kind[kind_of(cpu)].append((cpu, generated))
    for kind, models in by_kind.items():
        with tempfile.TemporaryDirectory() as scratch:
            library = measure_library(parse_cpu(kind), Path(scratch))
            measured = [measure_model(cpu, generated, Path(scratch)) for cpu, generated in models]
        costs = fit([row for rows, _, _ in measured for row in rows])
        margin = max(
            (total - library_bytes(library, counts)) / sum(n * costs.get(thing, 0) for thing, n in counts.items())
            for _, counts, total in measured
        )
        table[kind] = {"margin": round(max(margin + 0.01, LEAST_MARGIN), 2), "bytes": costs, "library": library}
        print(kind, "margin", table[kind]["margin"])
    TABLE.write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(table.items())) + "\n}\n"
    )


if __name__ == "__main__":
    main(sys.argv[1:])
