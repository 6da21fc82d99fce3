FROM python:3.14-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends libegl1 libgl1 libusb-1.0-0 \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=type=bind,target=/source pip install --no-cache-dir '/source[s3]'
# CARLA's client has no build past Python 3.12, and only for x86-64. Installing it now spares workers a download.
RUN [ "$(uname -m)" != x86_64 ] || { UV_PYTHON_INSTALL_DIR=/opt/python uv venv --python 3.12 /opt/carla \
    && uv pip install --no-cache --python /opt/carla carla==0.9.16 numpy; }
ENV SCENEMILL_CARLA_PYTHON=/opt/carla/bin/python
RUN useradd --create-home scenemill && install -d -o scenemill /storage
USER scenemill
ENTRYPOINT ["scenemill"]
