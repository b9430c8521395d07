"""merge_uf2.py FIRMWARE MERGED [ADDRESS FILE]...: write a UF2 that holds the firmware's blocks and these files."""

import struct
import sys
from pathlib import Path

# Two magic numbers, flags, address, bytes used, number, count, family, data, and a last magic number.
BLOCK = struct.Struct("<8I476sI")
PAGE_BYTES = 256
RP2040, RP2040_SECTOR_BYTES = 0xE48BFF56, 4096


def merge(firmware: bytes, files: dict[int, bytes]) -> bytes:
    blocks = list(BLOCK.iter_unpack(firmware))
    first_magic, second_magic, flags, _, _, _, _, family, _, last_magic = blocks[-1]
    pages = {address: data[:used] for _, _, _, address, used, _, _, _, data, _ in blocks}
    for start, contents in files.items():
        if start % PAGE_BYTES:
            sys.exit(f"onnx2c: a UF2 cannot hold a partition at {start:#x}. Align it to {PAGE_BYTES} bytes.")
        if any(start < address + len(data) and address < start + len(contents) for address, data in pages.items()):
            sys.exit(f"onnx2c: the firmware runs into the weights at {start:#x}. Move their partition further up.")
        for offset in range(0, len(contents), PAGE_BYTES):
            pages[start + offset] = contents[offset : offset + PAGE_BYTES].ljust(PAGE_BYTES, b"\xff")
    if family == RP2040:  # Its boot ROM finds sectors by counting blocks, so each must be whole (erratum RP2040-E14).
        for sector in {address - address % RP2040_SECTOR_BYTES for address in pages}:
            for address in range(sector, sector + RP2040_SECTOR_BYTES, PAGE_BYTES):
                pages.setdefault(address, b"\xff" * PAGE_BYTES)
    # A boot loader restarts once it has seen `count` blocks, so all are numbered anew.
    return b"".join(
        BLOCK.pack(first_magic, second_magic, flags, address, len(data), number, len(pages), family, data, last_magic)
        for number, (address, data) in enumerate(sorted(pages.items()))
    )


if __name__ == "__main__":
    firmware_path, merged_path, *pairs = sys.argv[1:]
    placed = {int(address, 0): Path(file).read_bytes() for address, file in zip(pairs[::2], pairs[1::2], strict=True)}
    Path(merged_path).write_bytes(merge(Path(firmware_path).read_bytes(), placed))
