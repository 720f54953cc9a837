# UNTESTED: this image has never been built or run.
#   docker build -f packaging/cuda.Dockerfile -t terrace:cuda .
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v terrace:/cache terrace:cuda serve --host 0.0.0.0 -m MODEL

ARG CUDA=13.0.2

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
# A build sees no card, so it is told the chips.
ARG CHIPS="75-real;80-virtual;86-real;89-real;90a-real;120-real"
COPY . /source
RUN /source/tools/package.sh TERRACE_CUDA=ON "CMAKE_CUDA_ARCHITECTURES=${CHIPS}"

# The CUDA runtime is inside the program, and the container toolkit brings the driver.
FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
COPY --from=build /source/build-package/terrace_*.deb /tmp/
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/terrace_*.deb \
    && rm -rf /tmp/terrace_*.deb /var/lib/apt/lists/* \
    && install -d -o 1000 -g 1000 /cache
USER 1000:1000
ENV XDG_CACHE_HOME=/cache CUDA_CACHE_PATH=/cache/cuda
VOLUME /cache
EXPOSE 8080
ENTRYPOINT ["terrace"]
CMD ["serve", "--host", "0.0.0.0"]
