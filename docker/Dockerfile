# From the repository's root: docker build -f docker/Dockerfile -t mcdist .
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# KubeRay's health checks call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE scripts/pins.txt /src/
COPY conf /src/conf
COPY mcdist /src/mcdist
RUN python3 -m venv /opt/mcdist \
    && /opt/mcdist/bin/pip install --no-cache-dir --constraint /src/pins.txt /src \
    && rm -r /src \
    && useradd --create-home --uid 1000 mcdist \
    && install -d -o mcdist /data

# The loopback address stops the one usage report that Ray sends even when reports are off.
ENV PATH=/opt/mcdist/bin:$PATH \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
USER 1000
WORKDIR /data
# With this file in place, Ray's head does not ask cloud metadata addresses where it runs.
RUN printf 'provider:\n  type: local\n' > /home/mcdist/ray_bootstrap_config.yaml \
    && ln -s /data /home/mcdist/mcdist-results
CMD ["mcdist", "experiment=blackjack_100m"]
