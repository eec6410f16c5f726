# Both images come from this file. From the top of the repository:
#   docker build -f docker/Dockerfile --target cuda -t ovnni:cuda .
#   docker build -f docker/Dockerfile --target cpu -t ovnni:cpu .
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 \
    OVNNI_DATA=/data \
    OVNNI_STORE=/store \
    HOME=/tmp \
    HF_HOME=/store/pretrained
RUN useradd --uid 1000 --no-create-home ovnni \
    && install -d -o ovnni -g ovnni /data /store /results
COPY pyproject.toml constraints.txt README.md LICENSE /opt/ovnni/
COPY src /opt/ovnni/src
COPY conf /opt/ovnni/conf
VOLUME ["/data", "/store", "/results"]
WORKDIR /results
ENTRYPOINT ["ovnni"]
CMD ["train"]

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --constraint /opt/ovnni/constraints.txt --index-url "$TORCH_INDEX" torch torchvision \
    && pip install --constraint /opt/ovnni/constraints.txt /opt/ovnni
USER 1000

# torch's default Linux wheels bring the CUDA libraries, and the container runtime brings the driver,
# which for CUDA 13 must be version 580 or later. trainer.compile=true needs the compiler.
FROM base AS cuda
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install --constraint /opt/ovnni/constraints.txt /opt/ovnni
USER 1000
