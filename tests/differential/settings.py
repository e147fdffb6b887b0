"""Generates the mesh's settings."""

from tests.support.policies import mesh_settings

_NORMALIZATIONS = ("DECODE_AND_MERGE_SLASHES", "BASE", "NONE", "MERGE_SLASHES", "DEFAULT")


def settings(dice, turn):
    """Each way to normalise paths, and to match Services, has its turn."""
    headers = dice.fields(xForwardedHost=(0.5, {"enabled": True}), preserveHttp1HeaderCase=(0.3, True))
    return mesh_settings(
        pathNormalization={"normalization": _NORMALIZATIONS[turn % len(_NORMALIZATIONS)]},
        defaultConfig={"proxyHeaders": headers},
        **dice.fields(
            defaultHttpRetryPolicy=(0.5, dice.one({}, {"attempts": 1, "retryOn": "connect-failure"})),
            defaultServiceExportTo=(0.15, [".", "book", "istio-system"]),
            defaultVirtualServiceExportTo=(0.15, [".", "istio-system"]),
            defaultDestinationRuleExportTo=(0.15, ["."]),
            meshMTLS=(0.5, {"minProtocolVersion": "TLSV1_3"}),
        ),
        serviceMatching="CLUSTER_IP" if turn % 4 == 3 else "HOST",
    )
