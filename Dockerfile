FROM docker.io/library/rust:1.95-bookworm AS build

# The Debian packages that files of the image come from. Naming them brings in their security updates.
ARG RUNTIME_PACKAGES="ca-certificates libc6 libgcc-s1 libssl3"
RUN apt-get update && apt-get install --yes --no-install-recommends $RUNTIME_PACKAGES

WORKDIR /build
COPY . .
RUN cargo build --release --locked

# The image's whole file system. Vulnerability scanners find its packages in status.d, and OpenSSL finds the CA
# certificates through cert.pem. The last line fails the build if a library is missing.
RUN set -eu; \
    install -D --strip target/release/outrigger rootfs/usr/local/bin/outrigger; \
    install -D --mode=644 LICENSE rootfs/usr/share/doc/outrigger/LICENSE; \
    cp --dereference --parents $(ldd target/release/outrigger | grep -o '/[^ ]*') rootfs; \
    cp --dereference --parents /etc/os-release /etc/ssl/certs/ca-certificates.crt rootfs; \
    mkdir -p rootfs/usr/lib/ssl rootfs/var/lib/dpkg/status.d; \
    ln -s /etc/ssl/certs/ca-certificates.crt rootfs/usr/lib/ssl/cert.pem; \
    for package in $RUNTIME_PACKAGES; do \
        dpkg-query --status $package >rootfs/var/lib/dpkg/status.d/$package; \
        install -D --mode=644 /usr/share/doc/$package/copyright rootfs/usr/share/doc/$package/copyright; \
    done; \
    echo 'outrigger:x:65532:65532::/:/sbin/nologin' >rootfs/etc/passwd; \
    echo 'outrigger:x:65532:' >rootfs/etc/group; \
    echo 'hosts: files dns' >rootfs/etc/nsswitch.conf; \
    chroot rootfs /usr/local/bin/outrigger --version

FROM scratch
LABEL org.opencontainers.image.title="Outrigger" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /build/rootfs /
ENV PATH=/usr/local/bin
# By number, since Kubernetes cannot check a name against runAsNonRoot.
USER 65532:65532
EXPOSE 9470 9471
ENTRYPOINT ["outrigger"]
CMD ["serve"]
