# UNTESTED: this image has never been built or run.
#   docker build -f packaging/rocm.Dockerfile -t terrace:rocm .
#   docker run --device /dev/kfd --device /dev/dri --group-add "$(stat -c %g /dev/kfd)" -p 127.0.0.1:8080:8080 \
#       -v terrace:/cache terrace:rocm serve --host 0.0.0.0 -m MODEL

ARG ROCM=6.4.4

FROM rocm/dev-ubuntu-24.04:${ROCM} AS build
# A build sees no card, so it is told the chips.
ARG CHIPS="gfx1030;gfx1100;gfx1101;gfx1102;gfx1151;gfx1200;gfx1201"
COPY . /source
RUN /source/tools/package.sh TERRACE_HIP=ON "CMAKE_HIP_ARCHITECTURES=${CHIPS}"

FROM rocm/dev-ubuntu-24.04:${ROCM}
COPY --from=build /source/build-package/terrace_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/terrace_*.deb \
    && rm -rf /tmp/terrace_*.deb /var/lib/apt/lists/* \
    && install -d -o 1000 -g 1000 /cache
USER 1000:1000
ENV XDG_CACHE_HOME=/cache
VOLUME /cache
EXPOSE 8080
ENTRYPOINT ["terrace"]
CMD ["serve", "--host", "0.0.0.0"]
