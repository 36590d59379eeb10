# From the repository's root: docker build -f deploy/Dockerfile -t openapi-mcp .
FROM python:3.15-slim AS build
COPY pyproject.toml constraints.txt hatch_build.py README.md LICENSE /source/
COPY guest /source/guest
COPY openapi_mcp /source/openapi_mcp
COPY specs /source/specs
RUN python -m venv /opt/app && /opt/app/bin/pip install --no-cache-dir -c /source/constraints.txt "/source[otel,redis]"
# Compile the script sandbox now, so that no container has to.
RUN XDG_CACHE_HOME=/opt/app/cache /opt/app/bin/python -P -m openapi_mcp.sandbox.native_cache && chmod -R a+rX /opt/app/cache

FROM python:3.15-slim
COPY --from=build /opt/app /opt/app
ENV PATH=/opt/app/bin:$PATH XDG_CACHE_HOME=/opt/app/cache
USER 10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["openapi-mcp"]
CMD ["serve", "--config", "/config/openapi-mcp.yaml", "--transport", "http", "--host", "0.0.0.0"]
