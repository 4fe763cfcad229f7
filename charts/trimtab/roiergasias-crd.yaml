# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflows.batch.ankursoni.github.io
  annotations:
    trimtab.dev/revision: '1'
    trimtab.dev/definition: v1:8fbf198cb9df561c1af3aba4
spec:
  group: batch.ankursoni.github.io
  scope: Namespaced
  names:
    kind: Workflow
    plural: workflows
    singular: workflow
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: A Roiergasias workflow.
        type: object
        properties:
          spec:
            type: object
            properties:
              workflowYAML:
                type: object
                properties:
                  name:
                    type: string
                  yaml:
                    type: string
                required:
                - name
                - yaml
              jobTemplate:
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - workflowYAML
            - jobTemplate
          status:
            type: object
            properties:
              activeJobs:
                type: array
                items:
                  type: object
                  additionalProperties:
                    type: string
              successfulJobs:
                type: array
                items:
                  type: object
                  additionalProperties:
                    type: string
              failedJobs:
                type: array
                items:
                  type: object
                  additionalProperties:
                    type: string
              conditions:
                description: What the operator last saw. Ready is true when the object is as its spec
                  asks.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
                items:
                  type: object
                  required:
                  - type
                  - status
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
                    observedGeneration:
                      type: integer
                      format: int64
              observedGeneration:
                description: The generation that this status describes.
                type: integer
                format: int64
        required:
        - spec
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
