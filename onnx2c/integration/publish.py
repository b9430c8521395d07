"""The generated files, in the folders where the build compiles them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnx2c.integration import partition
from onnx2c.integration.job import Built, Job


def publish(built: Sequence[Built]) -> list[Path]:
    """Bring each output folder up to date. Files that are already right keep their time, and are not rebuilt."""
    wanted = {path: contents for one in built for path, contents in _files(one).items()}
    for directory in {path.parent for path in wanted}:
        directory.mkdir(parents=True, exist_ok=True)
        for stale in set(directory.iterdir()) - wanted.keys():
            stale.unlink()
    for path, contents in wanted.items():
        # In place, as Windows cannot replace a file that an editor has open. The next build repairs a torn one.
        if not path.exists() or path.read_bytes() != contents:
            path.write_bytes(contents)
    return list(wanted)


def _files(one: Built) -> dict[Path, bytes]:
    job = one.job
    files = {job.directory / file.name: file.read_bytes() for file in sorted(one.compiled.folder.glob("[!.]*"))}
    files[job.directory / f"{one.compiled.manifest['name']}.h"] += _placement(job).encode()
    if one.linker_script:
        statements = [home.statement for home in job.homes.values() if home.statement]
        if job.partition and job.partition.is_linked:
            statements.append(partition.output_section(job.model.name, job.partition, files[one.weights_file]))
        body = "".join(f"  {statement}\n" for statement in statements)
        files[one.linker_script] = f"SECTIONS {{\n{body}}}\n".encode()
    return files


def _placement(job: Job) -> str:
    """Sections go in the header rather than on the command line, so that every user of the header agrees."""
    prefix, arena = job.model.name.upper(), job.homes["ram"].section
    sections = {macro: job.homes.get(kind) for macro, kind in (("WEIGHTS", "flash"), ("OVERFLOW", "overflow"))}
    attribute = f' __attribute__((section("{arena}")))' if arena else ""
    finder = partition.macro(prefix, job.partition) if job.partition else ""
    return (
        f"\n/* From the build. Write: static {job.model.name}_arena_t arena {prefix}_PLACE_ARENA; */\n"
        f"#define {prefix}_PLACE_ARENA{attribute}\n{finder}"
    ) + "".join(
        f'#define {prefix}_{macro}_SECTION "{home.section}"\n'
        for macro, home in sections.items()
        if home and home.section
    )
