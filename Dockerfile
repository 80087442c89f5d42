FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --release --bin driftgate && cp target/release/driftgate /driftgate

# glibc and the public CAs; no shell and no package manager.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /driftgate /usr/local/bin/driftgate
COPY LICENSE /usr/share/doc/driftgate/LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/driftgate"]
CMD ["--help"]
