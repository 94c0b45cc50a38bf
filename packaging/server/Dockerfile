# The server's image. Its sandboxes run elsewhere: in pods, in an engine's containers, or at a provider.
#
#   docker build -f packaging/server/Dockerfile -t skillpen .
#
# With --build-arg BINARY=given, it takes the file `skillpen` from the context and compiles nothing.
ARG RUST=docker.io/library/rust:1.95-bookworm
ARG BASE=docker.io/library/debian:bookworm-slim
ARG BINARY=compiled

FROM ${RUST} AS compiled
COPY . /source
RUN cargo install --locked --profile dist --path /source/crates/skillpen --root /built && mv /built/bin/skillpen /

FROM scratch AS given
COPY skillpen /

FROM ${BINARY} AS binary

FROM ${BASE}
RUN [ -s /etc/ssl/certs/ca-certificates.crt ] \
 || { apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*; }
RUN useradd --uid 10001 --home-dir /data --no-create-home skillpen \
 && install -d -m 700 -o skillpen -g skillpen /data
COPY --from=binary /skillpen /usr/local/bin/skillpen
ENV SKILLPEN_HOME=/data
USER 10001:10001
EXPOSE 7575 7576
ENTRYPOINT ["skillpen"]
# A token that it printed would stay in the container's log.
CMD ["serve", "--no-admin-token", "--listen", "0.0.0.0:7575"]
