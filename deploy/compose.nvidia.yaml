# Adds NVIDIA GPUs to compose.yaml. The NVIDIA Container Toolkit brings the host's NVML.
services:
  collector:
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]
