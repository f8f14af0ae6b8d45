# Adds AMD GPUs to compose.yaml.
services:
  collector:
    devices: [/dev/kfd, /dev/dri]
    volumes: ["${ROCM_PATH:-/opt/rocm}:/opt/rocm:ro"]
    # Root owns the devices, and amdsmi finds a GPU's processes in their /proc/PID/fd.
    user: "0:0"
    cap_add: [DAC_READ_SEARCH, SYS_PTRACE]
