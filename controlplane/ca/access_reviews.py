"""Asks Kubernetes whether service accounts may read the Secrets that rules name for their proxies."""

import asyncio
import contextlib
import logging
import random

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import Parsed
from controlplane.idle import wait_at_most
from controlplane.incremental import Database
from controlplane.kube.api import ApiError, api_path, reason_of
from controlplane.kube.client import API_FAILURES, KubeClient
from controlplane.model.proxy import PodIdentity
from controlplane.model.tls import SecretAccess
from controlplane.sources.following import follow_each
from controlplane.sources.parsing import Publish
from controlplane.translate.proxies.secret_access import is_reviewed, wanted_reviews

log = logging.getLogger(__name__)

# Kubernetes announces no change of rights, which need not even come from RBAC.
REPEAT_SECONDS = 15.0
RETRY_SECONDS = 2.0
FIRST_REVIEW_SECONDS = 5.0
REVIEWS_AT_ONCE = 8
_PATH = api_path("authorization.k8s.io", "subjectaccessreviews")


class AccessReviews:
    """Publishes each account's rights to the compiler. While Kubernetes cannot be reached, the last ones stand."""

    def __init__(self, client: KubeClient, db: Database, publish: Publish) -> None:
        self._client, self._db, self._publish = client, db, publish
        self._reviews = asyncio.Semaphore(REVIEWS_AT_ONCE)
        self._published: dict[ObjectKey, SecretAccess] = {}
        self._complaint = ""

    async def run(self) -> None:
        await follow_each(self._db, wanted_reviews, self._follow, self._forget)

    def _forget(self, key: ObjectKey) -> None:
        if key in self._published:
            del self._published[key]
            self._publish({key: None})

    async def _follow(self, key: ObjectKey, names: frozenset[str]) -> None:
        while True:
            try:
                access = await self._access(key, names)
            except API_FAILURES as error:
                if not isinstance(error, ApiError) or error.status >= 500 or error.status in (401, 429):
                    self._complain(reason_of(error))
                    await asyncio.sleep(RETRY_SECONDS * random.uniform(0.5, 1))
                    continue
                access = SecretAccess(failure=f"it answers a SubjectAccessReview with {error.status}")
            self._complaint = ""
            if access != self._published.get(key):
                self._published[key] = access
                self._publish({key: Parsed(key, access)})
            await asyncio.sleep(REPEAT_SECONDS * random.uniform(0.7, 1))

    def _complain(self, reason: str) -> None:
        if reason != self._complaint:
            self._complaint = reason
            log.warning("cannot ask who may read Secrets; retrying", extra={"error": reason})

    async def _access(self, key: ObjectKey, names: frozenset[str]) -> SecretAccess:
        """`list` is what Istio asks for, and gives every Secret's content."""
        if await self._may(key, "list") or (len(names) > 1 and await self._may(key, "get")):
            return SecretAccess(reads_all=True)
        return SecretAccess(verdicts={name: await self._may(key, "get", name) for name in sorted(names)})

    async def _may(self, key: ObjectKey, verb: str, secret: str = "") -> bool:
        spec = {
            "user": f"system:serviceaccount:{key.namespace}:{key.name}",
            "groups": ["system:serviceaccounts", f"system:serviceaccounts:{key.namespace}", "system:authenticated"],
            "resourceAttributes": {"namespace": key.namespace, "verb": verb, "resource": "secrets", "name": secret},
        }
        async with self._reviews:
            review = await self._client.send("POST", _PATH, {"spec": spec})
        return review.get("status", {}).get("allowed") is True


async def await_review(db: Database, identity: PodIdentity) -> bool:
    """Whether the pod's rights are known, or soon are. Config that is compiled before then lacks its Secrets."""
    changed = asyncio.Event()
    with contextlib.closing(db.watch(changed.set, is_reviewed, identity.namespace, identity.service_account)) as known:
        if not (known.has_failed or known.value):
            await wait_at_most(FIRST_REVIEW_SECONDS, changed.wait())
        return known.has_failed or known.value
