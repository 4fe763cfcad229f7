"""Writes the workflow operator's chart, into charts/trimtab or the folder given. `make chart` runs it."""

import sys
from pathlib import Path

from trimtab.operator.packaging.about import About, read_about
from trimtab.operator.packaging.folder import HEADER, write_generated
from trimtab.operator.packaging.helm import Chart
from trimtab.operator.printing import to_yaml
from trimtab.operator.versions import crds
from trimtab.workflow.cluster.installation import describe

HERE = Path(__file__).parent

chart = Chart(
    About(read_about(HERE.parent).version, "The operator that runs trimtab workflows as Kubernetes Jobs"),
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
