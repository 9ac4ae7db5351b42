# From the repository's root: docker build -f deploy/docker/Dockerfile -t somstream .
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY somstream /source/somstream
RUN python -m venv /opt/somstream && /opt/somstream/bin/pip install --no-cache-dir '/source[mqtt,postgres]'

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --home-dir /var/lib/somstream --shell /usr/sbin/nologin somstream \
    && install -d -o somstream -g somstream -m 0700 /var/lib/somstream /etc/somstream/keys
COPY --from=build /opt/somstream /opt/somstream
ENV PATH=/opt/somstream/bin:$PATH
# Kernels are compiled for the CPU that they run on, so their cache belongs on the volume.
ENV NUMBA_CACHE_DIR=/var/lib/somstream/cache
USER 10001:10001
VOLUME /var/lib/somstream
EXPOSE 7766 9766
HEALTHCHECK --start-period=10m \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:9766/startedz', timeout=5)"]
ENTRYPOINT ["somstream"]
CMD ["serve", "--bind", "tcp://0.0.0.0:7766", "--http", "0.0.0.0:9766", \
     "--state", "/var/lib/somstream/state", "--keys", "/etc/somstream/keys"]
