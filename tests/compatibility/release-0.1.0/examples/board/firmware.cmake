# add_firmware(<target> <source>...) makes a program for the board, a `run` target and a CTest test. Both use QEMU.
function(add_firmware target)
  set(board "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  add_executable(${target} ${ARGN} "${board}/startup.c")
  target_compile_options(${target} PRIVATE -Wall -Wextra)
  target_link_options(${target} PRIVATE "-T${board}/link.ld")
  set_target_properties(${target} PROPERTIES SUFFIX .elf LINK_DEPENDS "${board}/link.ld")

  set(qemu qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -semihosting
    -kernel $<TARGET_FILE:${target}>)
  add_custom_target(run COMMAND ${qemu} USES_TERMINAL VERBATIM)
  add_test(NAME ${target} COMMAND ${qemu})
  set_tests_properties(${target} PROPERTIES TIMEOUT 60)
endfunction()
