from hypothesis import given
from hypothesis import strategies as st
from kube.samples import CONFIG_MAP, config_map

from trimtab.kube.kinds import Endpoint
from trimtab.operator.cache.store import KindStore
from trimtab.operator.runtime.queue import LONGEST_RETRY_SECONDS, backoff

KEY = ("", "a")


@given(
    st.lists(
        st.sampled_from(["write", "our write", "delete", "our delete", "answer", "event", "relist"]),
        max_size=25,
    )
)
def test_the_store_never_goes_back_and_ends_as_the_server_is(steps):
    store, live, version, events, answers, newest = KindStore(CONFIG_MAP, "ours"), None, 10, [], [], 0
    for step in ["relist", *steps, *["answer", "event"] * len(steps)]:
        version += 1
        if step.endswith("write"):
            live = config_map(
                "a", uid=live["metadata"]["uid"] if live else str(version), resourceVersion=str(version)
            )
            events.append((store.changed, live))
            answers += [live] if step == "our write" else []
        elif step.endswith("delete") and live:
            if step == "our delete" and (entry := store.get(KEY)) and entry.uid == live["metadata"]["uid"]:
                store.record_deletion(entry)
                assert store.get(KEY) is None
                newest = version
            events.append(
                (store.deleted, config_map("a", uid=live["metadata"]["uid"], resourceVersion=str(version)))
            )
            live = None
        elif step == "answer" and answers:
            store.record_write(answers.pop(0))
        elif step == "event" and events:
            deliver, obj = events.pop(0)
            deliver(obj)
        elif step == "relist":
            events.clear()
            store.listing(Endpoint("", "v1", "configmaps", True))
            if live:
                store.changed(live)
            store.listed(str(version))
        if entry := store.get(KEY):
            assert int(entry.version) >= newest
            newest = int(entry.version)
    assert (store.get(KEY) and store.get(KEY).read()) == live


def test_retries_slow_down_to_a_ceiling_and_never_stop():
    assert backoff(1) < backoff(3) < backoff(6) < backoff(10**6) <= LONGEST_RETRY_SECONDS
