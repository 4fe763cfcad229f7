"""Keeps the reads of a result that is not cached, by which a resumed run tells whether it still stands."""

from msgspec import structs

from trimtab.workflow.runner.cache import facts
from trimtab.workflow.runner.cache.facts import Fact
from trimtab.workflow.runner.cache.record import Reads
from trimtab.workflow.runner.context import Site

# A record up to this size travels in the outcome, which a pod reports in about 2 KB.
_INLINE = 700


def keep(reads: Reads, site: Site) -> str:
    """For `Outcome.reads`: the record itself, or the digest of it in the store."""
    kept = {
        label: digest for label, digest in reads.digests.items() if _counts(Fact.parse(label), reads, site)
    }
    text = (Reads(kept) if site.machine.is_pod else structs.replace(reads, digests=kept)).encode()
    if len(text) <= _INLINE or (site.machine.is_pod and not site.is_shared and len(text) <= 2 * _INLINE):
        return text
    # With no store to outlast its pod, the digest leads nowhere, and a resume runs the task again.
    return site.store.save_bytes(text.encode())


def _counts(fact: Fact, reads: Reads, site: Site) -> bool:
    # A resume often comes from another shell, which is no reason to do finished work again.
    if fact.kind in (facts.OTHER_VARIABLES, facts.UNSET) or (
        fact.kind == facts.VARIABLE and reads.unobserved
    ):
        return False
    if site.machine.is_pod:
        # Whoever resumes the run sees only the folder.
        is_short = site.is_shared or fact.kind == facts.FILE
        if not is_short or fact.kind not in facts.PATHS or fact.subject.startswith("/"):
            return False
    # The whole folder includes the logs of the very task that failed.
    return not (reads.unobserved and fact.is_data)
