"""What `NAME_serve` and `verify --port` say to each other. docs/internals/serving.md explains it."""

from __future__ import annotations

import enum
import struct

from onnx2c.codegen.interface import Interface

FLAG = 0x7E  # It starts and ends a frame.
ESCAPE = 0x7D  # The byte after it has the bit FLIP turned.
FLIP = 0x20
# Consoles rewrite line ends, and take Ctrl-C, XON and XOFF for themselves.
ESCAPED = (FLAG, ESCAPE, 0x03, 0x0A, 0x0D, 0x11, 0x13)

REQUEST_HEAD = struct.Struct("<BBHBI")  # The command, the sequence number, the session, an area and an offset in it.
REPLY_HEAD = struct.Struct("<BBH")  # The answer, and the sequence number and the session of its request.
CHECKSUM = struct.Struct("<I")
MOST_WRITTEN = 128  # The device holds so many bytes of a request's payload.


class Command(enum.IntEnum):
    HELLO = 1
    BYE = 2
    READ = 3
    WRITE = 4
    RUN = 5  # Its area is a `RunMode`.
    RESUME = 6
    CLOCK = 7
    PUT_ROW = 8  # Its offset is the row's number, and the area `row` holds its bytes.


class Answer(enum.IntEnum):
    """No answer has the number of a command, so a link that echoes does no harm."""

    DONE = 0x81
    STARTED = 0x82
    PAUSED = 0x83
    DAMAGED = 0x84
    NO_SESSION = 0x85
    REFUSED = 0x86


class RunMode(enum.IntEnum):
    WHOLE = 0
    IN_STEPS = 1
    TIMING_LAYERS = 2
    PAUSING = 3  # The run waits after each layer, so that the host can read its result.
    SELF_TEST = 4


def area_names(interface: Interface) -> list[str]:
    """All that a request can reach, by number. It can write only those between the memories and the outputs."""
    dims = ["dims"] if interface.fields else []
    row = ["row"] if interface.plan.program.row_feed else []
    ports = [port.parameter for port in (*interface.inputs, *interface.outputs)]
    return ["identity", "report", *interface.memories, *dims, *row, *ports]
