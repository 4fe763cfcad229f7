# Required. Built from trimtab's Dockerfile. Task pods take their runtime from it too.
image: ""

# false: serve only the release's namespace, with a Role in place of a ClusterRole.
clusterWide: true

# Also run Roiergasias manifests. If the cluster lacks their CRD, apply roiergasias-crd.yaml.
roiergasias: false

# One leads, and the others stand by.
replicas: 1

# These four are for the operator's pod, not for tasks.
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
imagePullSecrets: []
