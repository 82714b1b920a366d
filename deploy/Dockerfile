# From the repository's root: docker build -f deploy/Dockerfile -t ucp .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/ucp && mkdir /data

# The C library and CA certificates; no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/ucp /usr/local/bin/ucp
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
# It listens on the container's loopback until UCP_LISTEN is set, with TLS or UCP_ALLOW_PLAIN_HTTP; see docs/deploying.md.
ENV XDG_DATA_HOME=/data UCP_LOG_FORMAT=json
VOLUME /data
EXPOSE 9000
ENTRYPOINT ["ucp"]
CMD ["serve"]
