# For `watch` and `ship` on a node. See docs/fleet.md.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md LICENSE ./
COPY src src
RUN python -m venv /opt/witty-insight && /opt/witty-insight/bin/pip install --no-cache-dir '.[fleet]'

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libbpf1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/witty-insight /opt/witty-insight
ENV PATH=/opt/witty-insight/bin:$PATH \
    WITTY_INSIGHT_DB=/var/lib/witty-insight/store.db \
    XDG_CONFIG_HOME=/var/lib/witty-insight/config
ENTRYPOINT ["witty-insight"]
CMD ["--help"]
