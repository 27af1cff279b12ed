"""Training patches for the multi-sequence network: parameters are drawn on the CPU and rendered on the device."""
