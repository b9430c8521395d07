# Makes `west flash` write weights files too. Zephyr's own images stay as they are, since a boot loader may check them.

# Each weights file is given as its address, and then its path.
function(_onnx2c_zephyr_flash)
  set(folder "${CMAKE_BINARY_DIR}/zephyr")
  set(commands "")

  # UF2 addresses count from the start of the flash, unless the board says otherwise.
  set(uf2_base "${CONFIG_FLASH_BASE_ADDRESS}")
  if(CONFIG_BUILD_OUTPUT_UF2_USE_FLASH_BASE)
    set(uf2_base 0)
  endif()
  set(hex_commands "")
  set(hex_files "")
  set(uf2_files "")
  while(ARGN)
    list(POP_FRONT ARGN address file)
    get_filename_component(name "${file}" NAME)
    list(APPEND hex_commands
      COMMAND "${CMAKE_OBJCOPY}" -I binary -O ihex --change-section-address ".data=${address}" "${file}" "${name}.hex")
    list(APPEND hex_files "${name}.hex")
    math(EXPR address "${address} - ${uf2_base}")
    list(APPEND uf2_files "${address}" "${file}")
  endwhile()

  if(CONFIG_BUILD_OUTPUT_HEX)
    _onnx2c_zephyr_swap_image(firmware hex "${KERNEL_HEX_NAME}")
    list(APPEND commands ${hex_commands} COMMAND "${PYTHON_EXECUTABLE}" "${ZEPHYR_BASE}/scripts/build/mergehex.py"
      -o with_weights.hex "${firmware}" ${hex_files})
  endif()
  if(CONFIG_BUILD_OUTPUT_UF2)
    _onnx2c_zephyr_swap_image(firmware uf2 "${KERNEL_UF2_NAME}")
    list(APPEND commands COMMAND "${PYTHON_EXECUTABLE}" "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/merge_uf2.py"
      "${firmware}" with_weights.uf2 ${uf2_files})
  endif()
  add_custom_target(onnx2c-images ALL ${commands} WORKING_DIRECTORY "${folder}"
    COMMENT "Adding the weights files to the firmware's images" VERBATIM)
  add_dependencies(onnx2c-images onnx2c-refresh ${logical_target_for_zephyr_elf})
  if(TARGET flash)
    add_dependencies(flash onnx2c-images)
  endif()
endfunction()

# Names with_weights.<format> in runners.yaml, and gives the image that stood there, which may be a signed one.
function(_onnx2c_zephyr_swap_image out format default)
  get_property(runners TARGET runners_yaml_props_target PROPERTY yaml_contents)
  set(${out} "${default}" PARENT_SCOPE)
  if(runners MATCHES "\n  ${format}_file: ([^\n]+)")
    set(${out} "${CMAKE_MATCH_1}" PARENT_SCOPE)
    string(REPLACE "${CMAKE_MATCH_0}" "\n  ${format}_file: with_weights.${format}" runners "${runners}")
    set_property(TARGET runners_yaml_props_target PROPERTY yaml_contents "${runners}")
  endif()
endfunction()
