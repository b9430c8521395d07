cmake_minimum_required(VERSION 3.20)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/toolchain.cmake")
project(riscv C)
enable_testing()

add_executable(firmware ../digits/src/main.c)
target_compile_options(firmware PRIVATE -Wall -Wextra)
target_link_options(firmware PRIVATE "-T${CMAKE_CURRENT_SOURCE_DIR}/link.ld")

find_package(onnx2c REQUIRED NO_CMAKE_FIND_ROOT_PATH)
onnx2c_add_model(digits MODEL ../digits/digits.onnx TARGET firmware TEST)

set(qemu qemu-system-riscv32 -M virt -bios none -display none -serial none -monitor none -semihosting
  -kernel $<TARGET_FILE:firmware>)
add_custom_target(run COMMAND ${qemu} USES_TERMINAL VERBATIM)
add_test(NAME firmware COMMAND ${qemu})
set_tests_properties(firmware PROPERTIES TIMEOUT 60)
