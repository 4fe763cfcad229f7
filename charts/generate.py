"""Writes the workflow operator's chart, into charts/trimtab or the folder given. `make chart` runs it."""

import sys
from pathlib import Path

from trimtab.kube.printing import to_yaml
from trimtab.operator.api.crds import crds
from trimtab.operator.packaging.folder import HEADER, NOTICE, write_generated
from trimtab.operator.packaging.helm import Chart
from trimtab.operator.packaging.metadata import ProjectMetadata, read_metadata
from trimtab.workflow.cluster.install import describe

HERE = Path(__file__).parent
# As `trimtab install` checks. Only with clusterWide, since Helm fails if its user may not list Deployments.
ONE_OPERATOR = """
{{- if .Values.clusterWide }}
{{- range (lookup "apps/v1" "Deployment" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $named := eq (get $labels "app.kubernetes.io/name") (include "trimtab.name" $) }}
{{- $operator := eq (get $labels "app.kubernetes.io/component") "operator" }}
{{- if and $named $operator (ne .metadata.namespace $.Release.Namespace) }}
{{- $why := "An operator already serves some namespaces, and two would run the same workflows." }}
{{- $fix := printf "kubectl delete deployment %s -n %s" .metadata.name .metadata.namespace }}
{{- fail (printf "%s To replace it, first run: %s" $why $fix) }}
{{- end }}
{{- end }}
{{- end }}
"""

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
files["templates/one-operator.yaml"] = "{{/* " + NOTICE + " */}}" + ONE_OPERATOR
write_generated(Path(sys.argv[1]) if sys.argv[1:] else HERE / "trimtab", files)
