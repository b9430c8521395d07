"""What we learn from the real compiler and linker."""

from pathlib import Path

import pytest

from onnx2c.integration.systems.genex import UNKNOWN, evaluate
from onnx2c.target.linker import LinkerSetup, MemoryRegion, read_layout
from onnx2c.target.toolchain import ProbeError, Toolchain, detect_cpu, lacks_cpu_flags


def arm(flags):
    return Toolchain.of(["arm-none-eabi-gcc"], ["-mthumb", "-imacros", "not_generated_yet.h", *flags.split()])


@pytest.mark.parametrize(
    ("flags", "cpu"),
    [
        ("-mcpu=cortex-m0", "cortex-m0"),
        ("-march=armv6s-m", "cortex-m0plus"),
        ("-mcpu=cortex-m23", "cortex-m23"),
        ("-march=armv7-m", "cortex-m3"),
        ("-mcpu=cortex-m4", "cortex-m4+nofp"),
        ("-mcpu=cortex-m4 -mfloat-abi=softfp", "cortex-m4"),
        ("-mcpu=cortex-m0 -mcpu=cortex-m7 -mfloat-abi=hard", "cortex-m7"),
        ("-mcpu=cortex-m33+nodsp -mfloat-abi=hard", "cortex-m33+nodsp"),
        ("-march=armv8-m.main+fp+dsp -mfloat-abi=softfp", "cortex-m33"),
        ("-mcpu=cortex-m55", "cortex-m55+nomve+nofp"),
        ("-mcpu=cortex-m55+nomve.fp -mfloat-abi=hard", "cortex-m55+nomve.fp"),
        ("-mcpu=cortex-m55+nofp -mfloat-abi=hard", "cortex-m55+nofp"),
        ("-march=armv8.1-m.main+mve.fp -mfloat-abi=hard", "cortex-m55"),
        ("-mcpu=cortex-a7", "generic"),
        ("-mcpu=cortex-m4 -mbig-endian", "generic"),
    ],
)
def test_cpu_follows_the_features_that_the_flags_enable(flags, cpu):
    assert detect_cpu(arm(flags)) == cpu


def test_clang_and_the_host():
    assert detect_cpu(Toolchain.of(["clang"], ["-target", "thumbv7em-none-eabihf", "-mcpu=cortex-m7"])) == "cortex-m7"
    assert detect_cpu(Toolchain.of(["gcc"], [])) == "generic"


def test_arm_compiler_spells_the_cpu_in_capitals():
    assert detect_cpu(Toolchain.of(["clang"], ["--target=arm-none-eabihf", "-mcpu=Cortex-M7"])) == "cortex-m7"


@pytest.mark.parametrize(
    ("flags", "cpu"),
    [
        ("-march=rv32imc_zicsr_zifencei -mabi=ilp32", "rv32imc"),
        ("-march=rv32gc -mabi=ilp32d", "rv32imafdc"),
        ("-march=rv32imafc -mabi=ilp32", "rv32imafc"),
        ("-march=rv32ec -mabi=ilp32e", "rv32ec"),
        ("-march=rv32imc -mabi=ilp32 -mno-div", "rv32ic_zmmul"),
        ("-march=rv64imac -mabi=lp64", "generic"),
    ],
)
def test_risc_v_isa_string(flags, cpu):
    assert detect_cpu(Toolchain.of(["riscv64-unknown-elf-gcc"], flags.split())) == cpu


def test_flags_in_a_response_file_count(tmp_path):
    (tmp_path / "cflags").write_text('-mcpu=cortex-m7\n"-mfloat-abi=hard"\n')
    assert detect_cpu(arm(f"@{tmp_path}/cflags")) == "cortex-m7"


def test_missing_cpu_flags_are_noticed():
    assert lacks_cpu_flags(arm(""))
    assert not lacks_cpu_flags(arm("-mcpu=cortex-m0"))


@pytest.mark.parametrize(
    "flags", ["-T a.ld", "-Ta.ld", "-Wl,-T,a.ld", "-Wl,--gc-sections,--script=a.ld", "-Xlinker --script -Xlinker a.ld"]
)
def test_spellings_of_the_linker_script(flags):
    assert LinkerSetup.of(["-Ttext=0x100", *flags.split()], Path()).scripts == ("a.ld",)


def test_the_linker_evaluates_the_script(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/memory.ld").write_text(
        "MEMORY { ROM (rx) : org = 0x8000000 + BOOT, len = 1M - BOOT  CCMRAM (rw) : org = 0x10000000, len = 64K"
        " NONE (rw) : org = 0x20000000, len = 0  A_VERY_LONG_NAME_FOR_RAM (rw) : org = 0x20000000, len = 20K }"
    )
    (tmp_path / "a.ld").write_text(
        "INCLUDE memory.ld\nSECTIONS { .text : { *(.text .rodata) } > ROM  "
        ".bss : { *(.bss) } > A_VERY_LONG_NAME_FOR_RAM"
        ' .ccm : { *(.ccm) } > CCMRAM  /DISCARD/ : { libc.a (*) } }\nASSERT(DEFINED(main), "the firmware is not here")'
    )
    setup = LinkerSetup.of(["-Ta.ld", "-Lparts", "-Wl,--defsym=BOOT=0x4000"], tmp_path)
    layout = read_layout(arm("-mcpu=cortex-m3"), setup, (".bss", ".ccm", ".typo"), (".rodata",))
    assert layout.homes[".rodata"] == MemoryRegion("ROM", 0x8004000, 2**20 - 0x4000)
    assert layout.homes[".bss"] == MemoryRegion("A_VERY_LONG_NAME_FOR_RAM", 0x20000000, 20 * 1024)
    assert layout.homes[".ccm"].name == "CCMRAM"
    assert layout.unplaced == (".typo",)
    assert set(layout.files) == {tmp_path / "a.ld", tmp_path / "parts/memory.ld"}


@pytest.mark.parametrize(("script", "cause"), [("MEMORY { oops", "a.ld"), ("SECTIONS { }", "no memory regions")])
def test_a_script_without_a_budget(tmp_path, script, cause):
    (tmp_path / "a.ld").write_text(script)
    with pytest.raises(ProbeError, match=cause):
        read_layout(arm("-mcpu=cortex-m3"), LinkerSetup.of(["-Ta.ld"], tmp_path), (".bss",), ())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-Wl,-T,c:/a>b$.ld", "-Wl,-T,c:/a>b$.ld"),
        ("$<$<BOOL:yes>:-Wl,-T,c:/a.ld;-b>;$<$<BOOL:x-NOTFOUND>:-c>", "-Wl,-T,c:/a.ld;-b;"),
        ("$<$<AND:1,$<NOT:$<OR:0,0>>>:-a>", "-a"),
        ("map_$<IF:$<STREQUAL:$<KNOWN:>,>,default,$<OTHER>>.ld", "map_default.ld"),
        ("$<0:$<OTHER>>", ""),
        ("-a;$<$<NOT:$<OTHER>>:-b;-c>", f"-a;{UNKNOWN}-b;{UNKNOWN}-c"),
    ],
)
def test_generator_expressions(text, value):
    assert evaluate(text, lambda name, values: "" if name == "KNOWN" else UNKNOWN) == value
