# From the top of the checkout: docker build -f deploy/Dockerfile -t pidbox-probe .
# Then, with CELERY_BROKER_URL and PROBE_HTTP_PASSWORD in the file probe.env:
#   docker run --env-file probe.env -v probe-data:/data -p 127.0.0.1:9808:9808 pidbox-probe
FROM python:3.12-slim AS build
COPY pidbox_probe /src/pidbox_probe
COPY slim /src/slim
COPY LICENSE /src/LICENSE
RUN python -m venv /opt/pidbox-probe && /opt/pidbox-probe/bin/pip install --no-cache-dir '/src/slim[serve]'

FROM python:3.12-slim
COPY --from=build /opt/pidbox-probe /opt/pidbox-probe
ENV PATH=/opt/pidbox-probe/bin:$PATH
RUN useradd --uid 10001 --user-group --no-create-home probe && install -d -o probe -g probe /data
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 9808
ENTRYPOINT ["probe"]
CMD ["serve", "--data", "/data", "--http", "0.0.0.0:9808"]
