# From the repository's root:
#   docker build -f deploy/Dockerfile -t phasemill .
#   docker build -f deploy/Dockerfile -t phasemill-client --target client .

# Debian 12 with its security archive, which has LLVM 22.
ARG BASE=debian:bookworm-slim
# The same system, with Cargo on its path.
ARG RUST=rust:1.100-slim-bookworm

FROM ${RUST} AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates g++ libzstd-dev llvm-22-dev zlib1g-dev \
    bolt-22 clang-22 libbolt-22-dev llvm-22 \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
# Cargo goes by the times of files, and the cache may hold a later build of other sources.
RUN --mount=type=cache,target=/cache \
    find . -type f -exec touch {} + \
 && CARGO_HOME=/cache/cargo cargo build --release --locked --target-dir /cache/target -p phasemill \
 && deploy/optimise.sh /cache/target/release/phasemill /phasemill

FROM ${BASE} AS runtime
# The shared libraries that your programs link, such as "libgmp10 libpng16-16".
ARG PACKAGES=""
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libstdc++6 libzstd1 tini zlib1g ${PACKAGES} \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --home-dir /tmp phasemill
COPY --from=build /phasemill /usr/local/bin/phasemill
WORKDIR /tmp
# tini reaps the sandboxes of an engine that was killed.
ENTRYPOINT ["tini", "--", "phasemill"]

# For `run`, `corpus add` and `eval`, which compile programs, and for `findings reduce`.
FROM runtime AS client
# The headers of those libraries, such as "libgmp-dev libpng-dev".
ARG CLIENT_PACKAGES=""
RUN apt-get update \
 && apt-get install -y --no-install-recommends clang-22 llvm-22 ${CLIENT_PACKAGES} \
 && rm -rf /var/lib/apt/lists/*
USER 10001:10001

# For `worker`, `coordinator` and `migrate`.
FROM runtime AS server
USER 10001:10001
