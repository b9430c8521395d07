/* qemu.py defines the BOARD_ addresses and sizes. What lies below BOARD_CODE is left out of every count. */
ENTRY(board_reset)
NOCROSSREFS_TO(.library .vectors)
SECTIONS {
  .vectors BOARD_BOOT : { KEEP(*(.vectors)) *emulator.o(.literal .text .literal.* .text.*) }
  /* board_call knows the functions of the call0 ABI by bit 26 of their address. */
  .library 1 << 26 : { *library.o(.literal .text .literal.* .text.*) *.a:(.literal .text .literal.* .text.*) }
  .text BOARD_CODE : { *(.literal .text .literal.* .text.*) *(.rodata*) }
  board_data_load = ALIGN(16);
  .data BOARD_DATA : AT(board_data_load) { board_data_start = .; *(.data*) board_data_end = .; }
  .bss ALIGN(board_data_end, 16) (NOLOAD) : { board_bss_start = .; *(.bss* .noinit* COMMON) board_bss_end = .; }
  board_stack_top = BOARD_DATA + BOARD_DATA_BYTES - 32;
  ASSERT(board_bss_end + BOARD_STACK_BYTES <= board_stack_top, "the program needs more RAM than the QEMU board has")
  ASSERT(board_data_load + SIZEOF(.data) <= BOARD_CODE + BOARD_CODE_BYTES, "the program needs more flash than the QEMU board has")
}
