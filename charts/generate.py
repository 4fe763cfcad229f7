"""Writes the chart's files that follow from the operator's code. `make chart` runs it."""

from pathlib import Path

from trimtab.operator.printing import to_yaml
from trimtab.workflow.cluster import installation
from trimtab.workflow.cluster.operator import build

CHART = Path(__file__).parent / "trimtab"
HEADER = "# Written by `make chart`. Do not edit.\n"

operator = {
    "name": build(installation.NAME).name,
    "rules": installation.rules(),
    "rulesWithRoiergasias": installation.rules(roiergasias=True),
}
(CHART / "operator.yaml").write_text(HEADER + to_yaml([operator]))
(CHART / "crds/crds.yaml").write_text(HEADER + to_yaml(installation.crds()))
# Outside crds/, which Helm installs whatever the values say.
optional = [crd for crd in installation.crds(roiergasias=True) if crd not in installation.crds()]
(CHART / "roiergasias-crd.yaml").write_text(HEADER + to_yaml(optional))
