# From the top of a clone: docker build -f deploy/Dockerfile -t omnistat-lite .
FROM python:3.12-slim

# For the host's ROCm, which is mounted at /opt/rocm: amdsmi must be the release of its library.
RUN apt-get update && apt-get install -y --no-install-recommends libdrm-amdgpu1 && rm -rf /var/lib/apt/lists/*

COPY . /opt/omnistat-lite/source
RUN python3 -m venv /opt/omnistat-lite && /opt/omnistat-lite/bin/pip install --no-cache-dir /opt/omnistat-lite/source
ENV PATH=/opt/omnistat-lite/bin:/usr/local/bin:/usr/bin:/bin

USER 65534:65534
EXPOSE 5000
ENTRYPOINT ["sh", "/opt/omnistat-lite/source/deploy/entrypoint"]
