# Set-up shared by scripts/demo and scripts/test. Source it, then call install_tools and enter_venv.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

arm_has() { [[ $(arm-none-eabi-gcc -print-file-name="$1") == /* ]]; }

# Whether this machine has what a Debian package provides, however it was installed.
provided() {
    case $1 in
        python3-venv) python3 -c 'import ensurepip' ;;
        ninja-build) command -v ninja ;;
        gcc-arm-none-eabi) command -v arm-none-eabi-gcc ;;
        libnewlib-arm-none-eabi) arm_has rdimon.specs ;;
        libstdc++-arm-none-eabi-newlib) arm_has libstdc++.a ;;
        gcc-riscv64-unknown-elf) command -v riscv64-unknown-elf-gcc ;;
        picolibc-riscv64-unknown-elf) [[ $(riscv64-unknown-elf-gcc -print-file-name=picolibc.specs) == /* ]] ;;
        gcc-xtensa-lx106) command -v xtensa-lx106-elf-gcc ;;
        picolibc-xtensa-lx106-elf) [[ $(xtensa-lx106-elf-gcc -print-file-name=libc.a) == /* ]] ;;
        qemu-system-misc) command -v qemu-system-riscv32 ;;
        llvm-19) command -v llvm-mca-19 ;;
        libc6-dev) echo '#include <stdio.h>' | gcc -E - ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

install_tools() {
    local package missing=() sudo=()
    for package in python3-venv ninja-build gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm "$@"; do
        provided "$package" || missing+=("$package")
    done
    [[ ${#missing[@]} -gt 0 ]] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install these, then run this again (the names are Debian's): ${missing[*]}" >&2
        exit 1
    fi
    echo "Installing with apt: ${missing[*]}"
    [[ $EUID -eq 0 ]] || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs this checkout into .venv with one extra, again only when pyproject.toml changes, and puts it on PATH.
enter_venv() {
    local stamp=$venv/installed-$1.toml
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))'; then
            echo "onnx2c needs Python 3.10 or later, and python3 is $(python3 --version)." >&2
            exit 1
        fi
        echo "Installing onnx2c[$1] and its dependencies into $venv"
        [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root[$1]"
        cp "$root/pyproject.toml" "$stamp"
    fi
    export PATH=$venv/bin:$PATH
}
