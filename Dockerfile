FROM python:3.13.13-slim-trixie AS build
WORKDIR /src
COPY . .
RUN python -m venv --without-pip /opt/n8n-vitals \
 && python -m pip --python /opt/n8n-vitals/bin/python install --no-cache-dir ".[notify]"

FROM python:3.13.13-slim-trixie
COPY --from=build /opt/n8n-vitals /opt/n8n-vitals
# A new named volume takes its owner from this folder. There is no VOLUME, which some platforms refuse.
# The group may write too, for a container that runs as n8n's user in order to read n8n's files.
RUN useradd --uid 10678 --user-group --home-dir /data vitals && install -d -m 775 -o vitals -g vitals /data
USER 10678:10678
# A platform's own PORT replaces this one.
ENV PATH=/opt/n8n-vitals/bin:$PATH PORT=10678 VITALS_DATA_DIR=/data
EXPOSE 10678
# Without a number of retries, Podman calls it unhealthy after one slow answer.
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s --retries=3 \
  CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["n8n-vitals"]
CMD ["serve"]
