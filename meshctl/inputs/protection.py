"""The security policies that select a pod, whether or not it has a proxy to enforce them."""

from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.incremental import Database
from controlplane.translate.security import mutual_tls, policies
from meshctl.inputs.loading import LoadedInputs
from meshctl.output.words import some


def policies_of(db: Database, pod: Pod, port: int | None = None) -> list[ObjectKey]:
    """A PeerAuthentication counts only where the mode is STRICT: on this port, or with none on any."""
    place = pod.key.namespace, pod.labels
    modes = mutual_tls.peer_modes(db, *place)
    is_strict = "STRICT" in ((modes.default, *dict(modes.by_port).values()) if port is None else (modes.on(port),))
    peers = mutual_tls.peer_authentications_for(db, *place) if is_strict else []
    return [
        *[each.meta.key for each in peers if "STRICT" in (each.mode, *dict(each.by_port).values())][-1:],
        *(each.meta.key for each in policies.authentications_for(db, *place)),
        *(each.meta.key for each in policies.policies_for(db, *place)),
    ]


def assumptions(inputs: LoadedInputs, db: Database) -> list[str]:
    """A note, if policies hold only because pods are taken to be injected."""
    namespaces = set[str]()
    for key in inputs.written.assumed_injected:
        pod = parsed.value if (parsed := inputs.written.objects.get(key)) else None
        if key.namespace not in namespaces and isinstance(pod, Pod) and policies_of(db, pod):
            namespaces.add(key.namespace)
    text = "policies hold only if pods get sidecars, which is assumed where the input has no Namespace"
    return [f"{text}: {some(sorted(namespaces))}"] if namespaces else []
