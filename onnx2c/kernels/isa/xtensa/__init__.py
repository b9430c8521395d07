"""The Xtensa cores of the ESP32 and the ESP32-S3."""
