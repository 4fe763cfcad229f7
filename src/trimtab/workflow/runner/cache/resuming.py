"""Stores what an uncached task read, so that a resumed run can tell whether its result is still valid."""

from msgspec import structs

from trimtab.workflow.runner.cache import dependencies
from trimtab.workflow.runner.cache.context import CacheContext
from trimtab.workflow.runner.cache.dependencies import Dependency
from trimtab.workflow.runner.cache.record import UsageRecord

# A record up to this size travels in the outcome, which a pod reports in about 2 KB.
_INLINE = 700


def store_record(reads: UsageRecord, context: CacheContext) -> str:
    """For `Outcome.reads`: the record itself, or the digest of it in the store."""
    counted = {
        label: digest
        for label, digest in reads.digests.items()
        if _counts(Dependency.parse(label), reads, context)
    }
    text = (
        UsageRecord(counted) if context.machine.is_pod else structs.replace(reads, digests=counted)
    ).encode()
    if len(text) <= _INLINE or (
        context.machine.is_pod and not context.is_shared and len(text) <= 2 * _INLINE
    ):
        return text
    # If the store does not outlast the pod, the record is lost, and a resume runs the task again.
    return context.store.save_bytes(text.encode())


def _counts(dep: Dependency, reads: UsageRecord, context: CacheContext) -> bool:
    # A resume often comes from another shell, which is no reason to do finished work again.
    if dep.kind in (dependencies.OTHER_VARIABLES, dependencies.UNSET) or (
        dep.kind == dependencies.VARIABLE and reads.unobserved
    ):
        return False
    if context.machine.is_pod:
        # Whoever resumes the run sees only the folder.
        is_short = context.is_shared or dep.kind == dependencies.FILE
        if not is_short or dep.kind not in dependencies.PATHS or dep.subject.startswith("/"):
            return False
    # The whole folder includes the logs of the task that failed, and what later tasks have written since.
    return not (reads.unobserved and (dep.is_data or dep.kind == dependencies.OUTPUTS))
