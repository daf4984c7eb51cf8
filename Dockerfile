# One image with the operator and both agents.
ARG BUILD_IMAGE=rust:1.95-bookworm

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package gputrace-agent --package gputrace-operator
# By itself, so that it gets none of the features that the others need.
RUN cargo build --profile standalone --locked --package gputrace-standalone
# Only the programs, the libraries that they and NVML load, and the roots for a bucket's TLS: no shell, and no package manager.
RUN install -D -t /image/usr/local/bin target/release/gputrace-agent target/release/gputrace-operator \
        target/standalone/gputrace-standalone && \
    for library in $(ldd /image/usr/local/bin/* | grep -o '[[:space:]]/[^ ]*') \
        /lib/*-linux-gnu/libdl.so.2 /lib/*-linux-gnu/libm.so.6 /lib/*-linux-gnu/libpthread.so.0 /lib/*-linux-gnu/librt.so.1; do \
        install -D "$library" "/image$library"; \
    done && \
    install -D -m 644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/gputrace-operator"]
