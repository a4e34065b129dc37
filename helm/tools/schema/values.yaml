# The source of values.schema.json. The template adds the two specs from their CRDs, and closes
# every object that lists its properties.
schema:
  $schema: http://json-schema.org/draft-07/schema#
  definitions:
    strings: {type: object, additionalProperties: {type: string}}
    objects: {type: array, items: {type: object}}
    name: {maxLength: 63, pattern: "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"}
    daemonSet:
      type: object
      required: [enabled]
      properties:
        enabled: {type: boolean}
        nodeSelector: {$ref: "#/definitions/strings"}
        affinity: {type: object}
        tolerations: {$ref: "#/definitions/objects"}
        waitForJobs: {type: boolean}
        fix: {type: boolean}
        migrate: {type: boolean}
        acceptTranslatedAddress: {type: boolean}
        server: {type: string, pattern: "^(https://.+)?$"}
        resources: {type: object}
        priorityClassName: {type: string}
    pool:
      type: object
      properties:
        spec: {$ref: "#/definitions/poolSpec"}
        members:
          type: object
          propertyNames: {$ref: "#/definitions/name"}
          additionalProperties:
            type: object
            properties:
              labels: {$ref: "#/definitions/strings"}
              spec: {$ref: "#/definitions/memberSpec"}
        daemonSet: {$ref: "#/definitions/daemonSet"}
        sidecar:
          type: object
          required: [enabled]
          properties:
            enabled: {type: boolean}
  type: object
  properties:
    # Helm adds "global" to a subchart, and a parent chart may switch this one by "enabled".
    global: {type: object}
    enabled: {type: boolean}
    image:
      type: object
      required: [repository]
      properties:
        repository: {type: string, minLength: 1}
        tag: {type: string}
        digest: {type: string, pattern: "^(sha256:[0-9a-f]{64})?$"}
        pullPolicy: {enum: [Always, IfNotPresent, Never]}
    imagePullSecrets:
      type: array
      items: {type: object, required: [name], properties: {name: {type: string}}}
    crds:
      type: object
      properties:
        enabled: {type: boolean}
        global: {type: object}
    controller:
      type: object
      properties:
        replicas: {type: integer, minimum: 0}
        resources: {type: object}
        nodeSelector: {$ref: "#/definitions/strings"}
        affinity: {type: object}
        tolerations: {$ref: "#/definitions/objects"}
        priorityClassName: {type: string}
        podAnnotations: {$ref: "#/definitions/strings"}
        podLabels: {$ref: "#/definitions/strings"}
        env: {$ref: "#/definitions/objects"}
    pools:
      type: object
      propertyNames: {$ref: "#/definitions/name"}
      additionalProperties: {$ref: "#/definitions/pool"}
    monitoring:
      type: object
      properties:
        serviceMonitor:
          type: object
          properties:
            enabled: {type: boolean}
            interval: {type: string, pattern: "^([0-9]+(ms|s|m|h))+$"}
            labels: {$ref: "#/definitions/strings"}
        prometheusRule:
          type: object
          properties:
            enabled: {type: boolean}
            labels: {$ref: "#/definitions/strings"}
        dashboard:
          type: object
          properties:
            enabled: {type: boolean}
            labels: {$ref: "#/definitions/strings"}
            annotations: {$ref: "#/definitions/strings"}
