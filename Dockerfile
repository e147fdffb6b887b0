# One image is the control plane, the nodes' agents, what prepares a pod for its sidecar, and the example application.
# Any Debian or Ubuntu base will do that has Python 3.11 or later, with venv.
ARG BASE_IMAGE=docker.io/library/python:3.11.18-slim-bookworm
FROM ${BASE_IMAGE}

# `meshctl proxy init` sets up traffic capture with ip and iptables. The CA bundle verifies a JWT issuer's key server.
# `meshctl haproxy` runs haproxy and keepalived.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates haproxy iproute2 iptables keepalived \
    && rm -rf /var/lib/apt/lists/*

# On a read-only root Python cannot cache bytecode, and slim images ship without it. pip compiles what it installs.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && python3 -m venv /opt/meshctl
ENV PATH=/opt/meshctl/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

# The dependencies, at the tested versions, get a layer of their own that outlives changes to the source.
COPY pyproject.toml .ci/constraints.txt /usr/src/meshctl/
# Unlike the flag --constraint, these also pin the build backends. pip 25.3 split the second from the first.
ARG PIP_CONSTRAINT=/usr/src/meshctl/constraints.txt
ARG PIP_BUILD_CONSTRAINT=/usr/src/meshctl/constraints.txt
RUN cd /usr/src/meshctl \
    && python -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*project["dependencies"], *project["optional-dependencies"]["ovn"], sep="\n")' \
        > requirements.txt \
    && pip install --no-cache-dir --requirement requirements.txt

# Not the sidecar's user, whose traffic is exempt from capture.
RUN groupadd --gid 65532 meshctl && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /nonexistent meshctl

COPY . /usr/src/meshctl/
RUN pip install --no-cache-dir --no-deps /usr/src/meshctl

# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["meshctl"]
