name: onnx2c
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
package-managers:
  pip:
    requirement-files:
      - zephyr/requirements.txt
samples:
  - examples/zephyr
