# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflows.trimtab.dev
  annotations:
    trimtab.dev/revision: '1'
    trimtab.dev/definition: v1:66a7a3fffc5e4e9dd69d5ba3
spec:
  group: trimtab.dev
  scope: Namespaced
  names:
    kind: Workflow
    plural: workflows
    singular: workflow
  versions:
  - name: v1alpha1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        description: One run of a trimtab workflow.
        type: object
        properties:
          spec:
            type: object
            properties:
              workflow:
                description: The workflow file.
                type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              params:
                description: Values for its params.
                type: object
                default: {}
                additionalProperties:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              only:
                description: Run only these tasks and what they need.
                type: array
                default: []
                items:
                  type: string
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              noCache:
                description: Run tasks even if they are cached. With `only`, just those.
                type: boolean
                default: false
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              parallelism:
                description: The most tasks that have a Job at once.
                maximum: 1000
                minimum: 1
                type: integer
                default: 100
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              store:
                pattern: ^(s3|gs|az|file)://.+
                type: string
                description: Where outputs, the cache and logs go. Pods take its keys from the Secret
                  trimtab-store.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              folder:
                type: object
                description: The workflow's folder, as `trimtab run --cluster` shipped it.
                properties:
                  snapshot:
                    type: string
                    description: The digest of the manifest of the folder's snapshot.
                  inputs:
                    type: string
                    description: The digest of the manifest of the inputs that no task makes.
                  blobs:
                    type: string
                    description: 'With no store: the blobs of both, as a base64 zip archive.'
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              finished:
                type: string
                description: Records of the instances that need no pod, as base64 of zlib of JSON.
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              resumes:
                type: object
                description: The run that this one goes on with. Its tasks see that run's name, time and
                  checkpoints.
                properties:
                  run:
                    type: string
                  uid:
                    type: string
                  scheduledTime:
                    type: string
                required:
                - run
                - uid
                - scheduledTime
                x-kubernetes-validations:
                - rule: self == oldSelf
                  message: is immutable
              approved:
                description: The tasks that may start when they come to wait for approval.
                type: array
                default: []
                items:
                  type: string
              declined:
                description: The tasks that are skipped instead.
                type: array
                default: []
                items:
                  type: string
              cancel:
                description: Stops the run. Tasks get their grace period, and `finally` runs.
                type: boolean
                x-kubernetes-validations:
                - message: cannot be taken back
                  rule: self || !oldSelf
                default: false
              ttlSecondsAfterFinished:
                maximum: 2147483647
                minimum: 0
                type: integer
                description: Delete the run this long after it ends.
            required:
            - workflow
            x-kubernetes-validations:
            - rule: has(self.store) == has(oldSelf.store)
              message: store is immutable
            - rule: has(self.folder) == has(oldSelf.folder)
              message: folder is immutable
            - rule: has(self.finished) == has(oldSelf.finished)
              message: finished is immutable
            - rule: has(self.resumes) == has(oldSelf.resumes)
              message: resumes is immutable
          status:
            type: object
            properties:
              phase:
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Cancelled
                type: string
              progress:
                description: Task instances that have ended, of those known so far.
                type: string
              message:
                type: string
              counts:
                description: Task instances by state.
                type: object
                additionalProperties:
                  type: integer
              tasks:
                description: All instances of a small run; of a large one, some that are running, stuck
                  or failed.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    state:
                      type: string
                    reason:
                      type: string
                    job:
                      type: string
                  required:
                  - name
                  - state
              results:
                description: The first 50 short results of the tasks that have no matrix, by `task.result`.
                type: object
                additionalProperties:
                  type: string
              recorded:
                description: The length of the run's journal, which is kept in ConfigMaps.
                type: integer
              finishedAt:
                type: string
                format: date-time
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
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.progress
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
