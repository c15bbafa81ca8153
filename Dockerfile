# docs/kubernetes.md says how to use this, and how far it has been tested.

FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin warden && cp target/release/warden /usr/local/bin/ && \
    release/licences.py /usr/share/doc/warden && cp LICENSE /usr/share/doc/warden/

FROM python:3.13-slim-trixie AS model
COPY --from=build /usr/local/bin/warden /usr/local/bin/
RUN pip install --no-cache-dir uv==0.14.0
ENV XDG_CACHE_HOME=/var/cache
# Without ONNX Runtime, `warden model` would only warn, and leave the slower engine.
RUN warden model && ls /var/cache/warden/libonnxruntime.so.*

# Node, Python, uv and Git are for the servers that Warden spawns.
FROM node:22-trixie-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git python3 && \
    rm -rf /var/lib/apt/lists/* && useradd --uid 10001 --no-create-home --home-dir /nonexistent warden
RUN install -d /etc/warden /var/cache/warden/servers && install -d -o 10001 -g 10001 /var/lib/warden /work
COPY --from=model /usr/local/bin/uv /usr/local/bin/warden /usr/local/bin/
COPY --from=model /var/cache/warden /var/cache/warden
COPY --from=build /usr/share/doc/warden /usr/share/doc/warden
ENV HOME=/nonexistent XDG_CACHE_HOME=/var/cache XDG_STATE_HOME=/var/lib
WORKDIR /etc/warden
USER 10001:10001
EXPOSE 8420 8421
ENTRYPOINT ["warden"]
CMD ["serve"]
