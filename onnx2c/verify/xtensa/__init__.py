"""What makes Debian's tools for the ESP8266, and a core that QEMU has, stand in for an ESP32 or ESP32-S3."""
