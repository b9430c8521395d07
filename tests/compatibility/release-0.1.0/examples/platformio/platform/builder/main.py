"""Builds for QEMU's mps2-an386 with the files in examples/board. Uploading runs the program."""

from pathlib import Path

from SCons.Script import AlwaysBuild, Default, DefaultEnvironment

env = DefaultEnvironment()
board = Path(env.PioPlatform().get_dir()).resolve().parents[1] / "board"
cpu = ["-mthumb", f"-mcpu={env.BoardConfig().get('build.cpu')}", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]

env.Replace(
    CC="arm-none-eabi-gcc",
    CXX="arm-none-eabi-g++",
    AR="arm-none-eabi-gcc-ar",
    RANLIB="arm-none-eabi-gcc-ranlib",
    SIZETOOL="arm-none-eabi-size",
    PROGNAME="firmware",
    PROGSUFFIX=".elf",
    LDSCRIPT_PATH=str(board / "link.ld"),
)
env.Append(
    CCFLAGS=[*cpu, "-Os", "-Wall", "-ffunction-sections", "-fdata-sections"],
    LINKFLAGS=[*cpu, "--specs=rdimon.specs", "-nostartfiles", "-Wl,--gc-sections"],
)
env.BuildSources("$BUILD_DIR/board", str(board))

program = env.BuildProgram()
qemu = "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting -kernel $SOURCE"
AlwaysBuild(env.Alias("upload", program, qemu))
Default(program)
