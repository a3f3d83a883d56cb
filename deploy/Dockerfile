# From the checkout's root:
#   docker build -f deploy/Dockerfile -t nixie .
#   docker run -v "$PWD/nixie.toml:/etc/nixie/nixie.toml:ro" -p 9464:9464 nixie

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --profile dist --path host --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 /var/cache/nixie
COPY --from=build /installed/bin/nixie /usr/local/bin/nixie
USER 10001:10001
# On this address the console is served only if the config has a token.
ENV NIXIE_CONFIG=/etc/nixie/nixie.toml NIXIE_CACHE=/var/cache/nixie NIXIE_ADMIN__LISTEN=0.0.0.0:9464
EXPOSE 9464
# As process 1, nixie would miss a SIGTERM that comes while it starts.
ENTRYPOINT ["tini", "--", "nixie"]
CMD ["run"]
