"""Writes the workflow operator's chart, into charts/trimtab or the folder given. `make chart` runs it."""

import sys
from pathlib import Path

from trimtab.kube.printing import to_yaml
from trimtab.operator.api.crds import crds
from trimtab.operator.packaging.folder import HEADER, write_generated
from trimtab.operator.packaging.helm import Chart
from trimtab.operator.packaging.metadata import ProjectMetadata, read_metadata
from trimtab.workflow.cluster.install import describe

HERE = Path(__file__).parent

chart = Chart(
    ProjectMetadata(
        read_metadata(HERE.parent).version, "The operator that runs trimtab workflows as Kubernetes Jobs"
    ),
    image="",
    install=describe,
    switches={"roiergasias": "Also run Roiergasias manifests. Their CRD is in roiergasias-crd.yaml."},
    notes="Whoever may create a Workflow in a namespace that it serves may run pods there.\n",
)
usual = crds(describe("").operator)
optional = [crd for crd in crds(describe("", roiergasias=True).operator) if crd not in usual]
# Outside crds/, which Helm installs whatever the values say.
files = chart.files() | {"roiergasias-crd.yaml": HEADER + to_yaml(optional)}
write_generated(Path(sys.argv[1]) if sys.argv[1:] else HERE / "trimtab", files)
