# From the root of a clone: docker build -t cordwood -f packaging/docker/Dockerfile .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    go -C interop run ./cmd/release -target linux/$TARGETARCH -out /dist && \
    dpkg-deb --extract /dist/*.deb /package && \
    mkdir /empty

FROM scratch
LABEL org.opencontainers.image.title="Cordwood" \
      org.opencontainers.image.description="A Kafka-compatible log broker" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /package/usr/share/doc/cordwood/THIRD-PARTY-NOTICES /usr/share/doc/cordwood/
COPY --from=build /package/usr/bin/broker /usr/bin/
COPY --from=build --chown=1000:1000 /empty /var/lib/cordwood
COPY --chown=1000:1000 packaging/docker/server.properties /etc/cordwood/
USER 1000:1000
WORKDIR /var/lib/cordwood
VOLUME /var/lib/cordwood
EXPOSE 9092 9644
HEALTHCHECK --interval=5s --timeout=10s --start-period=1m CMD ["/usr/bin/broker", "ready", "--http", "127.0.0.1:9644"]
ENTRYPOINT ["/usr/bin/broker"]
CMD ["serve", "--config", "/etc/cordwood/server.properties", "--http", "0.0.0.0:9644"]
