# docker build --file deploy/docker/Dockerfile --tag sconce .
FROM rust:1.95-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release && \
    strip -o /sconce target/release/sconce && \
    python3 deploy/notices.py >/NOTICES

FROM debian:bookworm-slim
RUN apt-get update && \
    apt-get install --yes --no-install-recommends ca-certificates && \
    rm -rf /var/lib/apt/lists/* && \
    useradd --uid 10001 --user-group --home-dir /var/lib/sconce sconce && \
    install --directory --owner sconce --group sconce --mode 700 /var/lib/sconce /var/cache/sconce
COPY --from=build /sconce /usr/bin/sconce
COPY --from=build /NOTICES /src/LICENSE /usr/share/doc/sconce/
USER 10001:10001
ENV SCONCE_HOST=0.0.0.0 SCONCE_DATA_DIR=/var/lib/sconce XDG_CACHE_HOME=/var/cache/sconce
VOLUME /var/lib/sconce /var/cache/sconce
EXPOSE 8080
ENTRYPOINT ["sconce"]
CMD ["serve"]
