# Stand-ins for KEDA's two resources, with only the fields that the chart sets. Any other field is refused.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scaledobjects.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: ScaledObject, plural: scaledobjects}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [scaleTargetRef, triggers]
              properties:
                scaleTargetRef: {type: object, required: [name], properties: {name: {type: string}}}
                minReplicaCount: {type: integer}
                maxReplicaCount: {type: integer}
                pollingInterval: {type: integer}
                cooldownPeriod: {type: integer}
                triggers:
                  type: array
                  items:
                    type: object
                    required: [type, metadata]
                    properties:
                      type: {type: string}
                      metadata: {type: object, additionalProperties: {type: string}}
                      authenticationRef: {type: object, required: [name], properties: {name: {type: string}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: triggerauthentications.keda.sh}
spec:
  group: keda.sh
  scope: Namespaced
  names: {kind: TriggerAuthentication, plural: triggerauthentications}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                secretTargetRef:
                  type: array
                  items:
                    type: object
                    required: [parameter, name, key]
                    properties: {parameter: {type: string}, name: {type: string}, key: {type: string}}
