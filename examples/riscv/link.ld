/* The memories of a small microcontroller, within the RAM of QEMU's virt. Picolibc's script makes regions of them. */
__flash = 0x80000000;
__flash_size = 256K;
__ram = 0x80100000;
__ram_size = 64K;
__stack_size = 4K;

INCLUDE picolibc.ld
