"""A new project's operator on a real node, with the account and pod that `manifests` prints for it."""

import json

import yaml

from trimtab.testing import Cluster

SECONDS = 480
HOME, KIND = "greetings-operator-system", "greetings.example.com/v1alpha1/Greeting"


def put_in_trimtab_s_image(folder, deployment):
    """Stands in for `docker build`: the project's code at its WORKDIR, started by its ENTRYPOINT."""
    lines = (folder / "Dockerfile").read_text().splitlines()
    last = dict(line.split(" ", 1) for line in lines if line.startswith(("WORKDIR", "ENTRYPOINT")))
    program, *words = json.loads(last["ENTRYPOINT"])
    pod = deployment["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "code", "configMap": {"name": "code"}})
    (container,) = pod["containers"]
    container.update(command=[program.rpartition("/")[2], *words], workingDir=last["WORKDIR"])
    container["volumeMounts"].append({"name": "code", "mountPath": last["WORKDIR"]})
    metadata, code = {"name": "code", "namespace": HOME}, {"app.py": (folder / "app.py").read_text()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": code}


def test_a_scaffolded_operator_runs_under_exactly_the_printed_rbac(site, project):
    project.trimtab("operator", "new", "greetings")
    printed = project.trimtab("operator", "manifests", "greetings/app.py", "--image", site.trimtab_image)
    *others, deployment = yaml.safe_load_all(printed.out)
    code = put_in_trimtab_s_image(project / "greetings", deployment)
    with Cluster(site.kubeconfig) as cluster:
        for manifest in (*others, code, deployment):
            cluster.apply(manifest)
        cluster.wait("apps/v1/Deployment", "greetings-operator", namespace=HOME, timeout=SECONDS)

        cluster.apply(yaml.safe_load(project.read("greetings/sample.yaml")))
        cluster.wait(KIND, "sample", lambda sample: sample["status"]["words"] == 2, timeout=SECONDS)
        cluster.delete("v1/ConfigMap", "sample")
        assert cluster.wait("v1/ConfigMap", "sample", timeout=SECONDS)["data"] == {"message": "Hello, world"}

        (pod,) = cluster.list("v1/Pod", HOME)
        (status,) = pod["status"]["containerStatuses"]
        assert (status["ready"], status["restartCount"]) == (
            True,
            0,
        )  # A missing permission makes it unready.
        lease = cluster.get("coordination.k8s.io/v1/Lease", "greetings", HOME)
        assert lease["spec"]["holderIdentity"].startswith(pod["metadata"]["name"])
        cluster.delete("v1/Namespace", HOME)
