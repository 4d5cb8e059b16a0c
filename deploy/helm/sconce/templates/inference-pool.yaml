{{- if .Values.inferencePool.enabled -}}
{{- $picker := .Values.inferencePool.endpointPicker -}}
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  {{- include "sconce.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sconce.selector" . | nindent 6 }}
  targetPorts:
    - number: 8080
  endpointPickerRef:
    name: {{ required "set inferencePool.endpointPicker.name to the picker's Service" $picker.name | quote }}
    port:
      number: {{ int $picker.port }}
    failureMode: {{ $picker.failureMode }}
{{- with .Values.inferencePool.gateways }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "sconce.metadata" $ | nindent 2 }}
spec:
  parentRefs: {{ toJson . }}
  rules:
    - backendRefs:
        - group: inference.networking.k8s.io
          kind: InferencePool
          name: {{ include "sconce.name" $ }}
      # A gateway's own limit would cut long replies. The server has --request-timeout.
      timeouts: { request: 0s }
{{- end }}
{{- end }}
