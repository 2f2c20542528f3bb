# Any Debian 13 for x86-64. Intel's driver needs a newer C library than Debian 12 has.
ARG BASE=debian:trixie-slim
# Intel's driver exists for no other, so an ARM machine builds this too, under emulation.
ARG PLATFORM=linux/amd64

# hadolint ignore=DL3029
FROM --platform=${PLATFORM} ${BASE} AS system
# Debian's mirrors drop a version when its security fix arrives, so a pin here would only break the build.
# The driver opens libudev for firmware and events, and libnl for Xe Link. libseccomp confines the listener.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates libnl-genl-3-200 libseccomp2 libudev1 python3 \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

# hadolint ignore=DL3029
FROM --platform=${PLATFORM} system AS build
# hadolint ignore=DL3008,DL3009
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip

# A time at which Debian's archive held every package of driver.lock.
ARG SNAPSHOT=20261031T000000Z
ARG DRIVER_ARCHIVE=
COPY deploy/image /src/image
RUN bash /src/image/fetch-driver.sh /src/image/driver.lock /driver \
    && rm /driver/usr/lib/x86_64-linux-gnu/libze_tracing_layer.* /driver/usr/lib/x86_64-linux-gnu/libze_validation_layer.*

# Each Python package is a wheel with a locked hash, the build backend too.
COPY requirements/build.txt requirements/runtime.txt /src/
RUN python3 -m venv --without-pip /opt/build \
    && pip --python /opt/build/bin/python install --no-cache-dir --only-binary :all: --require-hashes -r /src/build.txt \
    && python3 -m venv --without-pip /opt/sysman-exporter \
    && pip --python /opt/sysman-exporter/bin/python install --no-cache-dir --only-binary :all: --require-hashes -r /src/runtime.txt
WORKDIR /src/project
COPY pyproject.toml README.md LICENSE ./
COPY exporter exporter
RUN /opt/build/bin/hatchling build --target wheel \
    && pip --python /opt/sysman-exporter/bin/python install --no-cache-dir --no-index --no-deps dist/*.whl

# hadolint ignore=DL3029
FROM --platform=${PLATFORM} system
LABEL org.opencontainers.image.title="sysman-exporter" \
      org.opencontainers.image.description="Intel GPU metrics for Prometheus and OpenTelemetry" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /driver/usr/lib/x86_64-linux-gnu /usr/local/lib
COPY --from=build /driver/usr/share/doc /usr/local/share/doc
COPY --from=build /driver/status.d /var/lib/dpkg/status.d
# Intel's packages for the family eu, each as ADDRESS#sha256=CHECKSUM.
ARG METRICS_PACKAGES=
COPY deploy/image/add-metrics.sh /tmp/
RUN ldconfig && bash /tmp/add-metrics.sh "$METRICS_PACKAGES" && rm /tmp/add-metrics.sh
COPY --from=build /opt/sysman-exporter /opt/sysman-exporter
RUN ln -s /opt/sysman-exporter/bin/sysman-exporter /usr/local/bin/
USER 65532:65532
EXPOSE 9401
ENTRYPOINT ["sysman-exporter"]
