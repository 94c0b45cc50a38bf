# The image of the docker and kubernetes drivers. `skillpen image build` builds it, with skillpen's own source for the guest.
ARG RUST=docker.io/library/rust:1.95-bookworm
# Debian, with Node 22 and npm.
ARG BASE=docker.io/library/node:22-bookworm-slim

FROM ${RUST} AS guest
COPY source /source
WORKDIR /source
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --profile dist --package skillpen-guest --target "$target" \
 && cp "target/$target/dist/skillpen-guest" /

FROM ${BASE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends bash ca-certificates curl git python3 python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /tmp/pip \
 && /tmp/pip/bin/pip install --no-cache-dir uv \
 && mv /tmp/pip/bin/uv /tmp/pip/bin/uvx /usr/local/bin/ \
 && rm -rf /tmp/pip
# The guest runs as `user`, and the sidecar, which owns what is read-only, as `keeper`.
RUN { ! id node || userdel --remove node; } 2>/dev/null \
 && useradd --uid 1000 --shell /bin/bash --no-create-home user \
 && useradd --uid 999 --system keeper \
 && install -d -o user -g user /home/user /workspace \
 && install -d -m 1777 /skills /env /opt/skillpen /mnt \
 && ln -s /opt/skillpen/node_modules /node_modules
# A pod's volumes are root's, and git distrusts a folder that is another user's.
RUN git config --system safe.directory '*'
# The guest answers lookups.
COPY resolv.conf /etc/resolv.conf
COPY --from=guest /skillpen-guest /usr/local/bin/skillpen-guest
