# One image for every service: docker build -t skillway:0.1.0 .
FROM python:3.14-slim-bookworm AS build
COPY requirements.txt /src/
RUN python -m venv /opt/skillway && /opt/skillway/bin/pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN /opt/skillway/bin/pip install --no-cache-dir --no-deps /src
RUN XDG_CACHE_HOME=/opt/cache HF_HOME=/tmp/hub /opt/skillway/bin/skillway models && chmod -R a+rX /opt/cache

FROM python:3.14-slim-bookworm
# For the self-contained overlay, whose etcd runs from this image too.
RUN apt-get update && apt-get install -y --no-install-recommends etcd-server etcd-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp skillway
COPY --from=build /opt /opt
ENV PATH=/opt/skillway/bin:$PATH XDG_CACHE_HOME=/opt/cache HF_HUB_OFFLINE=1 SKILLWAY_DATA_DIR=/tmp/skillway
USER 10001
WORKDIR /app
ENTRYPOINT ["skillway"]
