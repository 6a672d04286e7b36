# From the project's root: docker build -f deploy/Dockerfile -t dawnwatch .

FROM python:3.15-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY rules rules
COPY notifiers notifiers
COPY monitor monitor
RUN python -m venv /opt/dawnwatch && /opt/dawnwatch/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.15-slim
COPY --from=build /opt/dawnwatch /opt/dawnwatch
RUN useradd --uid 10001 --create-home dawnwatch && install -d -o dawnwatch -m 0700 /var/lib/dawnwatch
USER dawnwatch
ENV PATH=/opt/dawnwatch/bin:$PATH \
    DAWNWATCH_CONFIG=/etc/dawnwatch/dawnwatch.toml \
    DAWNWATCH_DATA_DIR=/var/lib/dawnwatch \
    DAWNWATCH_WEB__LISTEN=0.0.0.0:8750
VOLUME /var/lib/dawnwatch
EXPOSE 8750
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8750/healthz', timeout=10)"]
ENTRYPOINT ["dawnwatch"]
CMD ["run"]
