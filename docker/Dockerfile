# From the top of the repository: docker build -f docker/Dockerfile -t allocd .
ARG GO_IMAGE=golang:1.26.8
ARG JDK_IMAGE=eclipse-temurin:17-jdk
ARG FLINK_IMAGE=flink:2.1.0

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
# The go command records the commit. In a worktree or a submodule, .git only points to a place outside.
RUN [ -d .git ] || rm -f .git
# A new volume takes its owner from the image's directory, so the image has one for each mount point.
# The programs keep their symbols, since "allocd run" reads its own.
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-w -o /out/ ./cmd/allocd ./examples/skewedload \
 && mkdir -p /empty/mnt/disk1 /empty/mnt/disk2 /empty/mnt/disk3 /empty/mnt/disk4 /empty/var/lib/allocd /empty/run/allocd /empty/checkpoints

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:65532 /empty/ /
USER 65532:65532

FROM base AS skewedload
COPY --from=build /out/skewedload /usr/local/bin/
ENTRYPOINT ["skewedload"]

# Compose stops here, since it has no use for the plug-in.
FROM base AS allocd
COPY --from=build /out/allocd /usr/local/bin/
ENV ALLOCD_DATA_DIR=/var/lib/allocd
EXPOSE 7420
ENTRYPOINT ["allocd"]
CMD ["serve"]

FROM ${JDK_IMAGE} AS jdk
FROM ${FLINK_IMAGE} AS flink

FROM ${GO_IMAGE} AS jar
COPY --from=jdk /opt/java/openjdk /opt/java/openjdk
COPY --from=flink /opt/flink/lib /opt/flink/lib
WORKDIR /src
COPY Makefile ./
COPY mk mk
COPY flink flink
RUN PATH=/opt/java/openjdk/bin:$PATH make flink FLINK_HOME=/opt/flink FLINK_BUILD=/out/share/allocd \
 && rm -r /out/share/allocd/allocd-flink

FROM allocd AS release
COPY --from=jar /out/share /usr/local/share
