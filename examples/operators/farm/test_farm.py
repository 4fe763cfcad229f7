import subprocess

from trimtab import Request

from .app import farm_pod, list_llamas, operator


def pod(name, containers, **metadata):
    spec = {"containers": [{"name": f"c{number}", "image": "app:1"} for number in range(containers)]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, **metadata}, "spec": spec}


def test_the_functions_need_no_cluster():
    assert [llama.name for llama in list_llamas(Request())] == ["cusco", "puno", "sucre"]
    barn = farm_pod(pod("barn", 2, namespace="a"))
    assert (barn.name, barn.spec.containers) == ("farm-barn", 2)


def test_kubectl_gets_llamas_and_follows_pods(cluster, control_plane, neighbour, tmp_path):
    def get(*arguments):
        flags = [f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={tmp_path}", "-n", cluster.namespace]
        command = [control_plane.program("kubectl"), *flags, "get", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        return [line.split() for line in done.stdout.splitlines()]

    cluster.run(operator)
    assert cluster.eventually(lambda: get("llamas")) == [
        ["NAME", "WEIGHT", "HEIGHT"],
        ["cusco", "160", "118"],
        ["puno", "135", "109"],
        ["sucre", "182", "121"],
    ]
    assert get("llama", "puno")[1:] == [["puno", "135", "109"]]
    brown = get("llamas", "-l", "coat in (brown)", "--sort-by=.spec.weight", "--show-labels")
    assert [(row[0], row[-1]) for row in brown[1:]] == [("cusco", "coat=brown"), ("sucre", "coat=brown")]

    cluster.apply(pod("barn", 2, labels={"roof": "tin"}))
    cluster.apply(pod("shed", 1))
    neighbour.apply(pod("silo", 3))
    assert [row[:2] for row in get("farmpods")] == [
        ["NAME", "CONTAINERS"],
        ["farm-barn", "2"],
        ["farm-shed", "1"],
    ]
    assert [row[0] for row in get("farmpods", "-l", "roof")[1:]] == ["farm-barn"]
    chosen = f"--field-selector=metadata.namespace={neighbour.namespace}"
    assert [row[:3] for row in get("farmpods", "-A", chosen)[1:]] == [[neighbour.namespace, "farm-silo", "3"]]

    kind = "farm.example.com/v1alpha/FarmPod"
    assert cluster.get(kind, "farm-shed")["spec"] == {"containers": 1}
    cluster.delete("v1/Pod", "shed")
    cluster.wait_gone(kind, "farm-shed")
    assert cluster.get(kind, "barn") is None
