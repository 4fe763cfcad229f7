# Build it from the repository's root, which holds trimtab.
FROM docker.io/library/python:3.13-slim
RUN --mount=target=/source pip install --no-cache-dir /source valkey
COPY examples/operators/valkey /app
USER 65532
ENTRYPOINT ["trimtab", "operator", "run", "/app/app.py"]
