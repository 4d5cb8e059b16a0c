{{- $secrets := .Values.secrets }}
{{- $timing := .Values.timing }}
{{- $_ := required "set secrets.adminToken.name to a Secret that has the admin token" $secrets.adminToken.name }}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- if and (gt (int .Values.replicas) 1) (not $secrets.database.name) }}
{{- fail "replicas share a PostgreSQL database: set secrets.database.name to a Secret that has its URL" }}
{{- end }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- if gt (int .Values.gpu.count) 0 }}
{{- $resources = mergeOverwrite $resources (dict "limits" (dict .Values.gpu.resource (int .Values.gpu.count))) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sconce.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  progressDeadlineSeconds: {{ add $timing.startSeconds 600 }}
  strategy:
    {{- if not $secrets.database.name }}
    # One server at a time can open a SQLite store.
    type: Recreate
    {{- else if and (gt (int .Values.gpu.count) 0) (gt (int .Values.replicas) 1) }}
    # A cluster seldom has a spare GPU for a further pod.
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
    {{- else }}
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
    {{- end }}
  selector:
    matchLabels:
      {{- include "sconce.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sconce.selector" . | nindent 8 }}
      annotations:
        # The file is read only at a start.
        checksum/config: {{ sha256sum .Values.config | quote }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key }}: {{ $value | quote }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $timing.drainSeconds $timing.shutdownSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: sconce
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/sconce/sconce.toml
            - --host=0.0.0.0
            - --port=8080
            - --log-format=json
            - --drain-delay={{ int $timing.drainSeconds }}s
            - --shutdown-timeout={{ int $timing.shutdownSeconds }}s
            {{- range .Values.models }}
            - {{ quote . }}
            {{- end }}
          env:
            # Below the volume's root, which the pod's group can write to.
            - { name: SCONCE_DATA_DIR, value: /var/lib/sconce/data }
            - { name: XDG_CACHE_HOME, value: /var/cache/sconce }
            {{- range $name, $secret := dict "SCONCE_ADMIN_TOKEN" $secrets.adminToken "SCONCE_DATABASE" $secrets.database "HF_TOKEN" $secrets.hubToken }}
            {{- if $secret.name }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {{ toJson $secret }}
            {{- end }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: {{ add1 (div $timing.startSeconds 5) }}
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 2
          # Not /health, since only a restart frees an engine that is wedged.
          livenessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/sconce, readOnly: true }
            - { name: data, mountPath: /var/lib/sconce }
            - { name: cache, mountPath: /var/cache/sconce }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap:
            name: {{ include "sconce.name" . }}
        - name: data
          {{- if $secrets.database.name }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ include "sconce.name" . }}
          {{- end }}
        - name: cache
          {{- toYaml (.Values.cache.volume | default (dict "emptyDir" dict)) | nindent 10 }}
        - { name: tmp, emptyDir: {} }
