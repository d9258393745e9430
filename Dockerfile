FROM docker.io/library/rust:1.95-bookworm AS build

# The Debian packages that files of the image come from. Naming them brings in their security updates.
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates libc6 libgcc-s1 libssl3

WORKDIR /build
COPY . .
RUN cargo build --release --locked

# Running it fails the build if a library is missing.
RUN scripts/image-root target/release/outrigger rootfs && chroot rootfs /usr/local/bin/outrigger --version

FROM scratch
LABEL org.opencontainers.image.title="Outrigger" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /build/rootfs /
ENV PATH=/usr/local/bin
# By number, since Kubernetes cannot check a name against runAsNonRoot.
USER 65532:65532
EXPOSE 9470 9471
ENTRYPOINT ["outrigger"]
CMD ["serve"]
