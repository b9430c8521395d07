/* qemu.py defines the BOARD_ addresses and sizes. */
ENTRY(board_reset)
SECTIONS {
  .vectors BOARD_BOOT : { KEEP(*(.vectors)) }
  .text BOARD_CODE : { *(.text*) *(.rodata* .srodata*) }
  .ARM.exidx : { *(.ARM.exidx*) }
  board_data_load = ALIGN(16);
  .data BOARD_DATA : AT(board_data_load) { board_data_start = .; *(.data* .sdata*) board_data_end = .; }
  .bss ALIGN(board_data_end, 16) (NOLOAD) : { board_bss_start = .; *(.bss* .sbss* .noinit* COMMON) board_bss_end = .; }
  .tbss (NOLOAD) : { board_thread_data = .; *(.tbss*) }
  end = ALIGN(8) + SIZEOF(.tbss);
  board_stack_top = BOARD_DATA + BOARD_DATA_BYTES;
  ASSERT(end + BOARD_STACK_BYTES <= board_stack_top, "the program needs more RAM than the QEMU board has")
  ASSERT(board_data_load + SIZEOF(.data) <= BOARD_CODE + BOARD_CODE_BYTES, "the program needs more flash than the QEMU board has")
}
