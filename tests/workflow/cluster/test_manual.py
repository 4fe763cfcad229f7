"""The manual's manifests and kubectl commands, on a real control plane."""

import re
import shlex

from support.project import REPOSITORY
from support.shipping import Kubectl

from trimtab.workflow.cluster.resource import Workflow


def blocks(page, language):
    text = (REPOSITORY / f"docs/workflows/{page}.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_manual_s_manifests_run_with_the_namespace_set_up_as_it_says(cluster, control_plane, operator):
    kubectl, here = Kubectl(control_plane), ["-n", cluster.namespace]
    cluster.simulate_nodes(exit_code=lambda pod: 0)
    kubectl("create", "serviceaccount", "ml", *here)
    for block in blocks("cluster", "sh"):
        if block.startswith(("kubectl create", "kubectl label")):
            kubectl(*shlex.split(block.replace("\\\n", "").replace("team", cluster.namespace))[1:])
    examples = [*blocks("cluster", "yaml"), *blocks("schedules", "yaml")]
    manifests = "---\n".join(example for example in examples if example.startswith("apiVersion"))
    kubectl("apply", "-f-", *here, given=manifests)
    kubectl("wait", "--for=condition=Ready", "cronworkflows.trimtab.dev/hello", "--timeout=60s", *here)
    cluster.wait(Workflow, "hello")
    described = kubectl("describe", "workflows.trimtab.dev/hello", *here)
    assert re.search(r"Phase: +Succeeded\n +Progress: +1/1", described)

    (pod,) = cluster.list("v1/Pod", labels="trimtab.dev/workflow=hello")
    (secret,) = (volume["secret"] for volume in pod["spec"]["volumes"] if "secret" in volume)
    assert pod["spec"]["serviceAccountName"] == "ml" and cluster.get("v1/Secret", secret["secretName"])
